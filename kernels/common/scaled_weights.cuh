// A row-major matrix of e4m3 with its scales, as plain kernels and references read it.
#pragma once
#include <formats.cuh>

// scales.py mirrors this.
struct ScaledWeights {
  enum Scaling : int { kTensor, kBlock, kRow, kInterleaved };
  static constexpr int kScaleBlock = 128;
  const e4m3* values;
  const float* scales;
  int k, scale_pitch;
  Scaling scaling;

  __device__ float scale(int64_t row, int at) const {
    if (scaling == kTensor) return *scales;
    if (scaling == kRow) return scales[row];
    const int64_t block =
        scaling == kInterleaved ? row / (2 * kScaleBlock) * 2 + row % 2 : row / kScaleBlock;
    return scales[block * scale_pitch + at / kScaleBlock];
  }
  template <typename Real = float>
  __device__ Real at(int64_t row, int column) const {
    return static_cast<Real>(static_cast<float>(values[row * k + column])) * scale(row, column);
  }
};
