#include <stdint.h>

template <int kWidth>
struct alignas(4 * kWidth) Piece {
  float values[kWidth];
};

__device__ float warp_sum(float value) {
  for (int by = 16; by > 0; by /= 2) value += __shfl_xor_sync(~0u, value, by);
  return value;
}

// One block for each row. The second pass finds the row in the cache.
template <int kWidth>
__global__ void rmsnorm(const Piece<kWidth>* x, const Piece<kWidth>* gain, Piece<kWidth>* y, int n,
                        float eps) {
  __shared__ float sums[32];
  const int pieces = n / kWidth, lane = threadIdx.x % 32;
  const int64_t row = static_cast<int64_t>(blockIdx.x) * pieces;

  float sum = 0;
  for (int i = threadIdx.x; i < pieces; i += blockDim.x) {
    const Piece<kWidth> piece = x[row + i];
    for (float value : piece.values) sum += value * value;
  }
  sum = warp_sum(sum);
  if (lane == 0) sums[threadIdx.x / 32] = sum;
  __syncthreads();
  const float scale = rsqrtf(warp_sum(lane < blockDim.x / 32 ? sums[lane] : 0) / n + eps);

  for (int i = threadIdx.x; i < pieces; i += blockDim.x) {
    Piece<kWidth> piece = x[row + i];
    const Piece<kWidth> gains = gain[i];
    for (int j = 0; j < kWidth; ++j) piece.values[j] *= scale * gains.values[j];
    y[row + i] = piece;
  }
}
