// One thread for each output, which rebuilds its column of W + alpha A B as it goes.
// Limit: that takes `rank` times the useful arithmetic, and every row of x does it again.
#include "problem.cuh"

extern "C" __global__ void naive(const Problem p) {
  const int64_t row = static_cast<int64_t>(blockIdx.y) * blockDim.y + threadIdx.y;
  const int64_t column = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (row >= p.m || column >= p.n) return;

  float sum = 0;
  for (int k = 0; k < p.k; ++k) {
    float update = 0;
    for (int r = 0; r < p.rank; ++r) update += p.a(k, r) * p.b(r, column);
    sum += p.x_at(row, k) * (p.w(k, column) + p.alpha * update);
  }
  p.store(row, column, sum);
}
