// y[m,n] = x[m,k] w[k,n] for each of `batch` problems, which lie one after another. The layout
// arrives as strides, so that one build serves all four.
#pragma once
#include <stdint.h>

#include <common/activations.cuh>
#include <formats.cuh>

using Value = DTYPE;

// x or w, with strides along K and along its other dimension.
struct Factor {
  const Value* values;
  int64_t batch_stride;
  int outer_stride, k_stride;

  __device__ const Value* start(int64_t batch, int64_t outer) const {
    return values + batch * batch_stride + outer * outer_stride;
  }
};

struct Problem {
  static constexpr auto kActivation = activations::Kind::RIDGEPOINT_ACTIVATION;

  Factor x, w;
  Value* y;
  int m, n, k, y_pitch;  // n counts the weight rows.
  const Value* bias;     // The bias and the residual may be null.
  const Value* residual;
  int residual_pitch;

  __device__ float bias_of(int column) const { return bias ? static_cast<float>(bias[column]) : 0; }
  __device__ float residual_of(int64_t row, int column) const {
    return static_cast<float>(residual[row * residual_pitch + column]);
  }

  // The whole epilogue, unless it has SwiGLU.
  __device__ void store(int64_t row, int column, float sum) const {
    float value = sum + bias_of(column);
    if (kActivation == activations::Kind::gelu) value = activations::gelu(value);
    if (RIDGEPOINT_HAS_RESIDUAL) value += residual_of(row, column);
    y[row * y_pitch + column] = static_cast<Value>(value);
  }

  // Visits the terms of one element. `row` counts through all batches.
  template <typename Visit>
  __device__ void for_each_term(int64_t row, int column, Visit visit) const {
    const Value *from_x = x.start(row / m, row % m), *from_w = w.start(row / m, column);
    for (int64_t i = 0; i < k; ++i) {
      visit(static_cast<float>(from_x[i * x.k_stride]), static_cast<float>(from_w[i * w.k_stride]));
    }
  }
};
