// Blocks leave partial sums, and one more block adds them up, so the result is deterministic.
#include <algorithm>
#include <cub/block/block_reduce.cuh>

// Without `y`, it sums x.
template <int kThreads>
__global__ void sum_products(const float* x, const float* y, float* sums, size_t n) {
  float sum = 0;
  for (size_t i = blockIdx.x * kThreads + threadIdx.x; i < n; i += gridDim.x * kThreads) {
    sum += y ? x[i] * y[i] : x[i];
  }
  using Reduce = cub::BlockReduce<float, kThreads>;
  __shared__ typename Reduce::TempStorage storage;
  sum = Reduce(storage).Sum(sum);
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

template <int kThreads>
void dot_product(const float* x, const float* y, float* dot, float* parts, size_t n,
                 cudaStream_t stream) {
  const size_t blocks = std::min<size_t>(1024, (n - 1) / (8 * kThreads) + 1);
  sum_products<kThreads><<<blocks, kThreads, 0, stream>>>(x, y, parts, n);
  sum_products<kThreads><<<1, kThreads, 0, stream>>>(parts, nullptr, dot, blocks);
}
