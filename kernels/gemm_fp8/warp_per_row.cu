// A warp for each weight row. Its lanes read neighbouring 16-byte pieces, so loads are coalesced,
// and each piece is multiplied by eight rows of x before it is dropped.
// Limit: every warp converts all of x from FP8 again.
#include "problem.cuh"

constexpr int kRows = 8;

template <typename Element>
struct alignas(16) Piece {
  Quad<Element> quads[4];
};

extern "C" __global__ void warp_per_row(const Problem p) {
  const int lane = threadIdx.x % 32;
  const int column = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32;
  if (column >= p.n) return;

  for (int first = 0; first < p.m; first += kRows) {
    float sums[kRows] = {};
    for (int k = 16 * lane; k < p.k; k += 16 * 32) {
      const auto w = *reinterpret_cast<const Piece<W>*>(p.w_row(column) + k);
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const int m = min(first + row, p.m - 1);
        const auto x = *reinterpret_cast<const Piece<X>*>(p.x_row(m) + k);
        const float scale = p.x_inner_scale(m, k) * p.w_inner_scale(column, k);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float4 a = static_cast<float4>(x.quads[i]), b = static_cast<float4>(w.quads[i]);
          sums[row] += scale * (a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w);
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
