// RMSNorm with one block for each row, which it reads twice.
#include <stdint.h>

__device__ float warp_sum(float value) {
  for (int lanes = 16; lanes > 0; lanes /= 2) value += __shfl_xor_sync(~0u, value, lanes);
  return value;
}

__global__ void rmsnorm(const float* x, const float* gain, float* y, int n) {
  __shared__ float warp_sums[32];
  const int lane = threadIdx.x % 32;
  constexpr int kUnroll = UNROLL;
  x += static_cast<int64_t>(blockIdx.x) * n, y += static_cast<int64_t>(blockIdx.x) * n;
  float squares = 0;
#pragma unroll kUnroll
  for (int i = threadIdx.x; i < n; i += blockDim.x) squares += x[i] * x[i];
  squares = warp_sum(squares);
  if (lane == 0) warp_sums[threadIdx.x / 32] = squares;
  __syncthreads();
  squares = warp_sum(lane < blockDim.x / 32 ? warp_sums[lane] : 0);
  const float scale = rsqrtf(squares / n + 1e-5f);
  for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] = x[i] * scale * gain[i];
}
