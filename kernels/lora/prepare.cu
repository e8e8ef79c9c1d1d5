// What some peers get to do to the weights beforehand, untimed. A thread makes one element of a
// factor in the problem's layout.
#include "problem.cuh"

template <typename Make>
__device__ inline void fill(Value* to, int depth, int width, Make make) {
  const int64_t i = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i >= static_cast<int64_t>(depth) * width) return;
  to[i] = static_cast<Value>(kTransposed ? make(i % depth, i / depth) : make(i / width, i % width));
}

// W's columns, A's, and zeros up to `width`.
extern "C" __global__ void concatenate(const Problem p, Value* to, int width) {
  fill(to, p.k, width, [&](int k, int column) {
    return column < p.n ? p.w(k, column) : column - p.n < p.rank ? p.a(k, column - p.n) : 0;
  });
}

extern "C" __global__ void merge(const Problem p, Value* to, int width) {
  fill(to, p.k, width, [&](int k, int column) {
    float update = 0;
    for (int r = 0; r < p.rank; ++r) update += p.a(k, r) * p.b(r, column);
    return p.w(k, column) + p.alpha * update;
  });
}
