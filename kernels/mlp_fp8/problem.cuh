// y = x + down(SwiGLU(gate and up(RMSNorm(x)))). All matrices are row-major, and the rows of gate
// and up alternate. README.md gives the layout of the scales.
#pragma once
#include <stdint.h>

#include <common/activations.cuh>
#include <common/calibration.cuh>
#include <common/scaled_weights.cuh>

constexpr int kScaleBlock = ScaledWeights::kScaleBlock;

struct Weights : ScaledWeights {
  const float* input_scale;
};

struct Problem {
  const bf16 *x, *gain;
  Weights gate_up, down;
  bf16* y;
  int m, hidden, intermediate;
  float epsilon;

  __device__ float x_at(int64_t row, int column) const { return x[row * hidden + column]; }
  __device__ float residual(int64_t row, int column) const {
    return RIDGEPOINT_HAS_RESIDUAL ? x_at(row, column) : 0;
  }
};
