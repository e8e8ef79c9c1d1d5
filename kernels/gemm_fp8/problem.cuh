// y[m,n] = x[m,k] w[n,k]^T with its scales, as every variant receives it. All are row-major.
// The operation's options arrive as macros. README.md gives the layout of the scales.
#pragma once
#include <stdint.h>

#include <common/activations.cuh>
#include <common/stack.cuh>
#include <formats.cuh>
#include <type_traits>

using X = X_DTYPE;
using W = W_DTYPE;
using Y = OUT_DTYPE;
using Bias = std::conditional_t<sizeof(Y) == 1, bf16, Y>;

enum class Scaling { tensor, row, block, channel };
constexpr Scaling kScaling = Scaling::SCALING;
constexpr int kScaleBlock = 128;

// Four FP8 values, which convert to a float4.
template <typename Element>
using Quad = std::conditional_t<std::is_same_v<Element, e4m3>, __nv_fp8x4_e4m3, __nv_fp8x4_e5m2>;

struct Problem {
  enum class OutScaling { given, block };
  enum class WeightScaling { same, row, interleaved };  // Beside block scales of x.
  static constexpr auto kWeightScaling = WeightScaling::RIDGEPOINT_W_SCALING;
  static constexpr bool kScalesRows = kWeightScaling == WeightScaling::row;
  static constexpr bool kInterleaves = kWeightScaling == WeightScaling::interleaved;
  static constexpr auto kActivation = activations::Kind::RIDGEPOINT_ACTIVATION;
  static constexpr bool kFindsScales = OutScaling::RIDGEPOINT_OUT_SCALING == OutScaling::block;
  static constexpr bool kHasScale = sizeof(Y) == 1 && !kFindsScales;
  // Where nothing comes between, y's scale joins the others.
  static constexpr bool kScalesEarly =
      kHasScale && kActivation == activations::Kind::none && !RIDGEPOINT_HAS_RESIDUAL;

  const X* x;
  const W* w;
  const float* x_scale;
  const float* w_scale;
  const float* y_scale;  // For FP8 output with a given scale only.
  Y* y;
  int m, n, k;                       // n counts the weight rows.
  int x_scale_pitch, w_scale_pitch;  // For block scaling only. With 0, w has one scale.
  int x_pitch, w_pitch, y_pitch;
  const Bias* bias;  // The bias and the residual may be null.
  const Bias* residual;
  int residual_pitch;
  struct {
    float *scales, *wide;
    uint32_t* counters;
  } groups;  // For a kernel that finds y's scales.
  Stack stack;
  struct Matrix {
    const W* w;
    const float* w_scale;
    const Bias* bias;
  } second, third;

  __device__ Matrix matrix(Stack::Row row) const {
    return row.matrix == 0 ? Matrix{w, w_scale, bias} : row.matrix == 1 ? second : third;
  }

  __device__ const X* x_row(int64_t row) const { return x + row * x_pitch; }
  __device__ const W* w_row(int64_t row) const {
    return matrix(stack.find(row)).w + stack.find(row).within * w_pitch;
  }

  // The scales that change along k, and so belong inside the sum.
  __device__ float x_inner_scale(int row, int64_t at) const {
    return kScaling == Scaling::block ? x_scale[at / kScaleBlock * x_scale_pitch + row] : 1;
  }
  __device__ float w_inner_scale(int64_t row, int at) const {
    if (kScaling != Scaling::block || kScalesRows) return 1;
    const float* const w_scale = matrix(stack.find(row)).w_scale;
    row = stack.find(row).within;
    const int64_t block = kInterleaves ? row / (2 * kScaleBlock) * 2 + row % 2 : row / kScaleBlock;
    return w_scale[w_scale_pitch ? block * w_scale_pitch + at / kScaleBlock : 0];
  }

  // All other scales of y[row, column].
  template <typename Real = float>
  __device__ Real outer_scale(int row, int column) const {
    const Real scale = kScalesEarly ? *y_scale : 1;
    const float* const w_scale = matrix(stack.find(column)).w_scale;
    column = stack.find(column).within;
    if (kScaling == Scaling::row) return scale * x_scale[row] * w_scale[column];
    if (kScaling == Scaling::channel) return scale * *x_scale * w_scale[column];
    if (kScalesRows) return scale * w_scale[column];
    return kScaling == Scaling::tensor ? scale * *x_scale * *w_scale : scale;
  }

  // What is added to a column after the scales.
  template <typename Real = float>
  __device__ Real offset(int column) const {
#if RIDGEPOINT_HAS_BIAS
    const float value = matrix(stack.find(column)).bias[stack.find(column).within];
    return static_cast<Real>(kScalesEarly ? *y_scale : 1) * value;
#else
    return -0.0f;  // Adding it changes nothing, so the compiler drops the addition.
#endif
  }

  __device__ float residual_of(int64_t row, int column) const {
    return static_cast<float>(residual[row * residual_pitch + column]);
  }
  __device__ float last_scale() const { return kHasScale && !kScalesEarly ? *y_scale : 1; }

  // The whole epilogue, unless it has SwiGLU or finds y's scales.
  __device__ void store(int64_t row, int column, float sum) const {
    float value = sum * outer_scale(row, column) + offset(column);
    if (kActivation == activations::Kind::gelu) value = activations::gelu(value);
    if (RIDGEPOINT_HAS_RESIDUAL) value += residual_of(row, column);
    y[row * y_pitch + column] = static_cast<Y>(value * last_scale());
  }
};
