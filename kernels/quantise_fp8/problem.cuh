// Quantises a matrix to FP8. Each group of elements gets the scale that maps its largest magnitude
// to the type's largest value.
#pragma once
#include <stdint.h>

#include <common/bits.cuh>
#include <common/calibration.cuh>
#include <formats.cuh>
#include <type_traits>

using Wide = DTYPE;
using Narrow = OUT_DTYPE;

constexpr float kLargest = std::is_same_v<Narrow, e4m3> ? 448 : 57344;

__device__ inline float scale_for(uint32_t largest, const float* input_scale) {
  const float scale = __uint_as_float(largest) / kLargest;
  return calibrated(scale == 0 ? 1 : scale, input_scale);
}

// The groups tile the matrix, `down` by `across` of them. That includes those that only pad the
// scales: they are empty, and so get a scale of 1.
struct Problem {
  const Wide* wide;
  const float* input_scale;
  Narrow* values;
  float* scales;
  int rows, columns, pitch;
  int group_rows, group_columns, down, across;
  int scales_are_transposed;

  __device__ float* scale_of(int64_t row, int64_t column) const {
    return scales + (scales_are_transposed ? column * down + row : row * across + column);
  }
};
