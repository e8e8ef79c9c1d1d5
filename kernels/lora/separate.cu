// x W + (x A) B does no needless arithmetic: three launches of one tiled product, in FP32.
// Limit: the launches follow each other, and x A has too few tiles to fill the card.
#include "problem.cuh"

constexpr int kTile = 16;

// This thread's element of left[m, right.depth] times `right`.
template <typename Left>
__device__ inline float product(const Left* left, int pitch, int m, Factor right) {
  __shared__ float lefts[kTile][kTile + 1], rights[kTile][kTile + 1];
  const int64_t row = blockIdx.y * kTile + threadIdx.y;
  // Neighbouring threads read neighbouring addresses, in either layout.
  const int along = kTransposed ? threadIdx.x : threadIdx.y,
            across = kTransposed ? threadIdx.y : threadIdx.x;
  const uint32_t column = blockIdx.x * kTile + across;
  float sum = 0;
  for (uint32_t k = 0; k < right.depth; k += kTile) {
    const bool inside = row < m && k + threadIdx.x < right.depth;
    lefts[threadIdx.y][threadIdx.x] =
        inside ? static_cast<float>(left[row * pitch + k + threadIdx.x]) : 0;
    rights[along][across] =
        k + along < right.depth && column < right.width ? right(k + along, column) : 0;
    __syncthreads();
    for (int i = 0; i < kTile; ++i) sum += lefts[threadIdx.y][i] * rights[i][threadIdx.x];
    __syncthreads();
  }
  return sum;
}

// Its place in the result, or -1.
__device__ inline int64_t element(int m, int width) {
  const int64_t row = blockIdx.y * kTile + threadIdx.y, column = blockIdx.x * kTile + threadIdx.x;
  return row < m && column < width ? row * width + column : -1;
}

extern "C" __global__ void x_times(const Problem p, Factor right, float* result) {
  const float sum = product(p.x, p.x_pitch, p.m, right);
  if (const int64_t i = element(p.m, right.width); i >= 0) result[i] = sum;
}

extern "C" __global__ void add_update(const Problem p, const float* xw, const float* xa) {
  const float sum = product(xa, p.rank, p.m, p.b);
  if (const int64_t i = element(p.m, p.n); i >= 0) p.store(i / p.n, i % p.n, xw[i] + p.alpha * sum);
}
