// One thread for each output element, one byte a load. It takes any shape.
// Limit: the 32 lanes of a warp read 32 different weight rows, so every load touches 32 lines.
#include "problem.cuh"

extern "C" __global__ void naive(const Problem p) {
  const int64_t element = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (element >= static_cast<int64_t>(p.m) * p.n) return;
  const int row = element / p.n, column = element % p.n;

  float sum = 0;
  for (int k = 0; k < p.k; ++k) {
    const float x = static_cast<float>(p.x_row(row)[k]) * p.x_inner_scale(row, k);
    sum += x * static_cast<float>(p.w_row(column)[k]) * p.w_inner_scale(column, k);
  }
  p.store(row, column, sum);
}
