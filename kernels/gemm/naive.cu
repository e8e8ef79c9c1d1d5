// A thread for each element of y, in any layout and at any shape.
// Limit: every term takes two loads, and none is shared between threads but through the caches.
#include "problem.cuh"

extern "C" __global__ void naive(const Problem p, int64_t elements) {
  const int64_t element = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (element >= elements) return;
  float sum = 0;
  p.for_each_term(element / p.n, element % p.n, [&](float x, float w) { sum += x * w; });
  p.store(element / p.n, element % p.n, sum);
}
