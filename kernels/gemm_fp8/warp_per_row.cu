// A warp for each weight row. Its lanes read neighbouring 16-byte pieces, so loads are coalesced,
// and each piece is multiplied by eight rows of x before it is dropped.
// Limit: every warp converts all of x from FP8 again.
#include "problem.cuh"

constexpr int kRows = 8;

struct alignas(16) Piece {
  __nv_fp8x4_e4m3 quads[4];
};

extern "C" __global__ void warp_per_row(const Problem p) {
  const int lane = threadIdx.x % 32;
  const int column = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32;
  if (column >= p.n) return;

  for (int first = 0; first < p.m; first += kRows) {
    float sums[kRows] = {};
    for (int k = 16 * lane; k < p.k; k += 16 * 32) {
      const Piece w = *reinterpret_cast<const Piece*>(p.w_row(column) + k);
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const Piece x = *reinterpret_cast<const Piece*>(p.x_row(min(first + row, p.m - 1)) + k);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float4 a = static_cast<float4>(x.quads[i]), b = static_cast<float4>(w.quads[i]);
          sums[row] += a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
        }
      }
    }
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      if (first + row >= p.m) break;
      for (int distance = 16; distance > 0; distance /= 2) {
        sums[row] += __shfl_xor_sync(~0u, sums[row], distance);
      }
      if (lane == 0) p.store(first + row, column, sums[row]);
    }
  }
}
