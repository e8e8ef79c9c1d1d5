// Weights that lie in several arrays, such as a model's Q, K and V, and multiply as one matrix.
// Their rows follow one another. Under SwiGLU they alternate: the first array has the gates.
#pragma once
#include <common/activations.cuh>

// stack.py mirrors this.
struct Stack {
  static constexpr int kMatrices = RIDGEPOINT_MATRICES;
  static constexpr bool kAlternates =
      kMatrices > 1 && activations::Kind::RIDGEPOINT_ACTIVATION == activations::Kind::swiglu;
  int first_rows, later_rows;

  struct Row {
    int matrix;
    int64_t within;
  };
  // A row beyond the end counts as the last matrix's.
  __device__ Row find(int64_t row) const {
    if (kAlternates) return {static_cast<int>(row % 2), row / 2};
    if (kMatrices == 1 || row < first_rows) return {0, row};
    const bool is_third = kMatrices == 3 && row >= first_rows + later_rows;
    return {1 + is_third, row - first_rows - (is_third ? later_rows : 0)};
  }
};
