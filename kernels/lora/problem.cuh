// y = x (W + alpha A B), as every variant receives it. The layout nn has W[k,n], A[k,r] and B[r,n];
// nt has each of them transposed. x[m,k] and y[m,n] are row-major.
#pragma once
#include <stdint.h>

#include <formats.cuh>

using Value = DTYPE;

enum class Layout { nn, nt };
constexpr bool kTransposed = Layout::LAYOUT == Layout::nt;

// The right-hand factor of a product, in the problem's layout.
struct Factor {
  const Value* values;
  int depth, width;

  __device__ const Value* address(int64_t along, int64_t column) const {
    return values + (kTransposed ? column * depth + along : along * width + column);
  }
  __device__ float operator()(int along, int column) const {
    return static_cast<float>(*address(along, column));
  }
};

struct Problem {
  const Value* x;
  Factor w, a, b;
  Value* y;
  int m, n, k, rank;
  float alpha;
  int x_pitch, y_pitch;
  const Value* bias;  // Or null.

  __device__ float bias_of(int column) const {
    return RIDGEPOINT_HAS_BIAS ? static_cast<float>(bias[column]) : -0.0f;
  }
  __device__ float x_at(int64_t row, int along) const {
    return static_cast<float>(x[row * x_pitch + along]);
  }
  __device__ void store(int64_t row, int column, float sum) const {
    y[row * y_pitch + column] = static_cast<Value>(sum + bias_of(column));
  }
};
