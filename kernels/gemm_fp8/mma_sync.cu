// Tensor cores, fed straight from global memory. A block takes 32 weight rows and 16 rows of x;
// its warps share out K, which puts enough loads in flight, and add up in shared memory.
// Limit: weights are read again for each 16 rows of x, and sm_90 runs FP8 mma.sync as FP16.
#include <ptx/mma.cuh>
#include <ptx/shared.cuh>

#include "problem.cuh"

constexpr int kTileM = 16, kTileN = 32;

// A dot product does not mind the order of k, as long as both operands agree. So a lane loads 16
// neighbouring bytes, and treats them as its share of two instructions.
__device__ uint4 load_piece(const void* row, int k, bool inside) {
  return inside ? *reinterpret_cast<const uint4*>(static_cast<const uint8_t*>(row) + k) : uint4{};
}

extern "C" __global__ void mma_sync(const Problem p) {
  const int m0 = blockIdx.x * kTileM, n0 = blockIdx.y * kTileN;
  const int warp = threadIdx.x / 32, warps = blockDim.x / 32;
  const int group = threadIdx.x % 32 / 4, member = threadIdx.x % 4;

  float sums[kTileN / 8][4] = {};
#pragma unroll 2
  for (int k0 = 64 * warp; k0 < p.k; k0 += 64 * warps) {
    const int k = k0 + 16 * member;
    const uint4 top = load_piece(p.x_row(m0 + group), k, k < p.k && m0 + group < p.m);
    const uint4 bottom = load_piece(p.x_row(m0 + group + 8), k, k < p.k && m0 + group + 8 < p.m);
#pragma unroll
    for (int j = 0; j < kTileN / 8; ++j) {
      const int n = n0 + 8 * j + group;
      const uint4 w = load_piece(p.w_row(n), k, k < p.k && n < p.n);
      float partial[4] = {};  // The tensor cores' own sum may be narrower than FP32.
      ptx::mma(Formats<X, W>{}, partial, {top.x, bottom.x, top.y, bottom.y}, {w.x, w.y});
      ptx::mma(Formats<X, W>{}, partial, {top.z, bottom.z, top.w, bottom.w}, {w.z, w.w});
      for (int i = 0; i < 4; ++i) {
        const float x_scale = p.x_inner_scale(min(m0 + group + i / 2 * 8, p.m - 1), k0);
        sums[j][i] += x_scale * p.w_inner_scale(n0, k0) * partial[i];
      }
    }
  }

  auto* shares = reinterpret_cast<float (*)[kTileM][kTileN]>(ptx::dynamic_shared());
#pragma unroll
  for (int j = 0; j < kTileN / 8; ++j) {
    for (int i = 0; i < 4; ++i) {
      shares[warp][group + i / 2 * 8][8 * j + 2 * member + i % 2] = sums[j][i];
    }
  }
  __syncthreads();
  for (int element = threadIdx.x; element < kTileM * kTileN; element += blockDim.x) {
    const int row = element / kTileN, column = element % kTileN;
    float sum = 0;
    for (int share = 0; share < warps; ++share) sum += shares[share][row][column];
    if (m0 + row < p.m && n0 + column < p.n) p.store(m0 + row, n0 + column, sum);
  }
}
