// y[m,n] = x[m,k] w[n,k]^T, where a weight is (its 4 bits - a zero point) times a scale, and each
// group along k has its own of those two. All are row-major, and the low nibble comes first.
#pragma once
#include <stdint.h>

#include <common/activations.cuh>
#include <common/stack.cuh>
#include <formats.cuh>
#include <type_traits>

using Value = DTYPE;
using Scale = std::conditional_t<RIDGEPOINT_FP16_SCALES, fp16, Value>;
constexpr int kGroup = RIDGEPOINT_GROUP;
constexpr bool kHasZeros = RIDGEPOINT_ZERO_POINTS;
constexpr int kMiddle = 8;  // The zero point of symmetric weights.

struct Weights {
  const uint8_t* nibbles;
  const Scale* scales;
  const uint8_t* zeros;  // Or null.
  int n, k;

  __device__ int groups() const { return (k - 1) / kGroup + 1; }
  __device__ int bits(int64_t row, int at) const {
    return nibbles[row * (k / 2) + at / 2] >> at % 2 * 4 & 15;
  }
  __device__ Scale scale(int64_t row, int at) const { return scales[row * groups() + at / kGroup]; }
  __device__ int zero(int64_t row, int at) const {
    return kHasZeros ? zeros[row * groups() + at / kGroup] & 15 : kMiddle;
  }
  // FP32 holds it exactly.
  __device__ float value(int64_t row, int at) const {
    return (bits(row, at) - zero(row, at)) * static_cast<float>(scale(row, at));
  }
};

struct Problem {
  static constexpr auto kActivation = activations::Kind::RIDGEPOINT_ACTIVATION;

  const Value* x;
  Weights w;  // The first matrix, but with the rows of all.
  Value* y;
  int m, x_pitch, y_pitch;
  const Value *bias, *residual;  // Or null.
  int residual_pitch;
  Stack stack;
  Weights second, third;
  const Value *second_bias, *third_bias;

  __device__ const Weights& matrix(int index) const {
    return index == 0 ? w : index == 1 ? second : third;
  }
  __device__ float weight(int64_t row, int at) const {
    return matrix(stack.find(row).matrix).value(stack.find(row).within, at);
  }

  __device__ const Value* x_row(int64_t row) const { return x + row * x_pitch; }
  __device__ float bias_of(int column) const {
    const auto [matrix, row] = stack.find(column);
    const Value* const vector = matrix == 0 ? bias : matrix == 1 ? second_bias : third_bias;
    return RIDGEPOINT_HAS_BIAS ? static_cast<float>(vector[row]) : -0.0f;
  }
  __device__ float residual_of(int64_t row, int column) const {
    return RIDGEPOINT_HAS_RESIDUAL ? static_cast<float>(residual[row * residual_pitch + column])
                                   : 0;
  }

  // The whole epilogue, unless it has SwiGLU.
  __device__ void store(int64_t row, int column, float sum) const {
    float value = sum + bias_of(column);
    if (kActivation == activations::Kind::gelu) value = activations::gelu(value);
    y[row * y_pitch + column] = static_cast<Value>(value + residual_of(row, column));
  }
};
