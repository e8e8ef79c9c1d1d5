// The FP64 reference for shapes too large for NumPy: a warp for each element of `rows` rows.
// Beside the value it gives the sum of the terms' magnitudes, which scales the error bound.
#include "problem.cuh"

constexpr double kLargestE4m3 = 448;

extern "C" __global__ void reference(const Problem p, int first_row, int rows, double* value,
                                     double* magnitude) {
  const int64_t element = static_cast<int64_t>(blockIdx.x) * (blockDim.x / 32) + threadIdx.x / 32;
  if (element >= static_cast<int64_t>(rows) * p.n) return;
  const int row = first_row + element / p.n, column = element % p.n;

  double sum = 0, size = 0;
  for (int k = threadIdx.x % 32; k < p.k; k += 32) {
    // Two FP8 significands multiply exactly in FP32.
    const double product =
        static_cast<float>(p.x_row(row)[k]) * static_cast<float>(p.w_row(column)[k]);
    const double term = product * p.x_inner_scale(row, k) * p.w_inner_scale(column, k);
    sum += term;
    size += fabs(term);
  }
  for (int distance = 16; distance > 0; distance /= 2) {
    sum += __shfl_xor_sync(~0u, sum, distance);
    size += __shfl_xor_sync(~0u, size, distance);
  }
  if (threadIdx.x % 32 == 0) {
    const double scale = p.outer_scale<double>(row, column);
    const double offset = p.offset<double>(column), y = sum * scale + offset;
    value[element] = sizeof(Y) == 1 ? fmax(-kLargestE4m3, fmin(kLargestE4m3, y)) : y;
    magnitude[element] = size * fabs(scale) + fabs(offset);
  }
}
