// The FP64 reference for shapes too large for NumPy: a warp for each element of `rows` rows.
// Beside the value it gives the sum of the terms' magnitudes, which scales the error bound.
#include "problem.cuh"

extern "C" __global__ void reference(const Problem p, int first_row, int rows, double* value,
                                     double* magnitude) {
  const int64_t element = static_cast<int64_t>(blockIdx.x) * (blockDim.x / 32) + threadIdx.x / 32;
  if (element >= static_cast<int64_t>(rows) * p.n) return;
  const __nv_fp8_e4m3* x = p.x_row(first_row + element / p.n);
  const __nv_fp8_e4m3* w = p.w_row(element % p.n);

  double sum = 0, size = 0;
  for (int k = threadIdx.x % 32; k < p.k; k += 32) {
    // Two FP8 significands multiply exactly in FP32.
    const double term = static_cast<float>(x[k]) * static_cast<float>(w[k]);
    sum += term;
    size += fabs(term);
  }
  for (int distance = 16; distance > 0; distance /= 2) {
    sum += __shfl_xor_sync(~0u, sum, distance);
    size += __shfl_xor_sync(~0u, size, distance);
  }
  if (threadIdx.x % 32 == 0) {
    const double scale = static_cast<double>(*p.x_scale) * *p.w_scale;
    value[element] = sum * scale;
    magnitude[element] = size * fabs(scale);
  }
}
