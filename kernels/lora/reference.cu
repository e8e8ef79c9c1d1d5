// The FP64 reference for shapes too large for NumPy. A block takes one row of x through all of A
// and then `columns` columns of W, with a warp for each sum. It follows operation.py's.
#include <math.h>

#include <ptx/shared.cuh>

#include "problem.cuh"

// The sum and the sum of the magnitudes.
__device__ inline double2 x_times(const Problem& p, int row, Factor factor, int column) {
  double sum = 0, size = 0;
  for (int k = threadIdx.x % 32; k < p.k; k += 32) {
    const double term = static_cast<double>(p.x_at(row, k)) * factor(k, column);
    sum += term, size += fabs(term);
  }
  for (int by = 16; by > 0; by /= 2) {
    sum += __shfl_xor_sync(~0u, sum, by), size += __shfl_xor_sync(~0u, size, by);
  }
  return {sum, size};
}

extern "C" __global__ void reference(const Problem p, int first_row, int columns, double* value,
                                     double* magnitude) {
  auto* const xa = reinterpret_cast<double2*>(ptx::dynamic_shared());
  const int row = first_row + blockIdx.x, warp = threadIdx.x / 32, warps = blockDim.x / 32;
  for (int r = warp; r < p.rank; r += warps) xa[r] = x_times(p, row, p.a, r);
  __syncthreads();

  const int left = blockIdx.y * columns;
  for (int column = left + warp; column < left + min(columns, p.n - left); column += warps) {
    const double2 xw = x_times(p, row, p.w, column);
    if (threadIdx.x % 32) continue;
    double update = 0, size = 0;
    for (int r = 0; r < p.rank; ++r) {
      update += xa[r].x * p.b(r, column), size += xa[r].y * fabs(p.b(r, column));
    }
    const int64_t at = static_cast<int64_t>(blockIdx.x) * p.n + column;
    value[at] = xw.x + p.alpha * update + p.bias_of(column);
    magnitude[at] =
        xw.y + fabs(p.bias_of(column)) + fabs(p.alpha) * size / sqrt(static_cast<double>(p.rank));
  }
}
