// y = x + down(SwiGLU(gate and up(RMSNorm(x)))). All matrices are row-major, and the rows of gate
// and up alternate. docs/mlp_fp8.md gives the layout of the scales.
#pragma once
#include <stdint.h>

#include <common/activations.cuh>
#include <common/calibration.cuh>
#include <formats.cuh>

enum class Scaling { tensor, block, row, interleaved };
constexpr Scaling kScaling = Scaling::SCALING;
constexpr int kScaleBlock = 128;

struct Weights {
  const e4m3* values;
  const float *scales, *input_scale;
  int k, scale_pitch;
  int interleaves;  // Even and odd rows have their own blocks.

  __device__ float scale(int64_t row, int at) const {
    if (kScaling == Scaling::tensor) return *scales;
    if (kScaling == Scaling::row) return scales[row];
    const int64_t block = interleaves ? row / (2 * kScaleBlock) * 2 + row % 2 : row / kScaleBlock;
    return scales[block * scale_pitch + at / kScaleBlock];
  }
  template <typename Real = float>
  __device__ Real at(int64_t row, int column) const {
    return static_cast<Real>(static_cast<float>(values[row * k + column])) * scale(row, column);
  }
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
