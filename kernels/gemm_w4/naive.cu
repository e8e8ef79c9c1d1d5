// One thread for each output element, one nibble a load. It takes any shape.
// Limit: the 32 lanes of a warp read 32 different weight rows, so every load touches 32 lines.
#include "problem.cuh"

extern "C" __global__ void naive(const Problem p) {
  const int64_t element = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (element >= static_cast<int64_t>(p.m) * p.w.n) return;
  const int row = element / p.w.n, column = element % p.w.n;

  float sum = 0;
  for (int k = 0; k < p.w.k; ++k) sum += static_cast<float>(p.x_row(row)[k]) * p.weight(column, k);
  p.store(row, column, sum);
}
