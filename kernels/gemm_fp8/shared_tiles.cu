// A block converts tiles of x and of the weights to FP32 once, in shared memory, and each thread
// keeps a patch of outputs in registers.
// Limit: the FP32 units and shared memory. The tensor cores are thirty times faster at FP8.
#include "problem.cuh"

constexpr int kTileM = 16, kTileN = 64, kThreads = 128;
constexpr int kPatchM = 4, kPatchN = 2;
static_assert(kThreads * kPatchM * kPatchN == kTileM * kTileN, "the patches must cover the tile");
static_assert(TILE_K % 4 == 0 && kScaleBlock % TILE_K == 0, "whole quads, within one scale block");

// Four floats of padding put the rows that a warp reads at once in different banks.
using TileRow = float4[TILE_K / 4 + 1];

// What lies outside the matrix becomes zero.
template <int Rows, typename Element, typename Scale>
__device__ void load_tile(TileRow (&tile)[Rows], const Element* corner, int pitch, int rows,
                          int depth, Scale scale_of) {
#pragma unroll
  for (int i = threadIdx.x; i < Rows * TILE_K / 4; i += kThreads) {
    const int row = i / (TILE_K / 4), quad = i % (TILE_K / 4);
    float4 v{};
    if (row < rows && 4 * quad < depth) {
      v = static_cast<float4>(
          reinterpret_cast<const Quad<Element>*>(corner + int64_t{row} * pitch)[quad]);
      const float scale = scale_of(row);
      v = {scale * v.x, scale * v.y, scale * v.z, scale * v.w};
    }
    tile[row][quad] = v;
  }
}

extern "C" __global__ void __launch_bounds__(kThreads) shared_tiles(const Problem p) {
  __shared__ TileRow x[kTileM], w[kTileN];
  const int m0 = blockIdx.y * kTileM, n0 = blockIdx.x * kTileN;
  const int row = threadIdx.x / 32 * kPatchM, lane = threadIdx.x % 32;

  float sums[kPatchM][kPatchN] = {};
  for (int k0 = 0; k0 < p.k; k0 += TILE_K) {
    load_tile(x, p.x_row(m0) + k0, p.x_pitch, p.m - m0, p.k - k0,
              [&](int i) { return p.x_inner_scale(m0 + i, k0); });
    load_tile(w, p.w_row(n0) + k0, p.w_pitch, p.n - n0, p.k - k0,
              [&](int i) { return p.w_inner_scale(n0 + i, k0); });
    __syncthreads();
#pragma unroll 8
    for (int quad = 0; quad < TILE_K / 4; ++quad) {
      for (int i = 0; i < kPatchM; ++i) {
        for (int j = 0; j < kPatchN; ++j) {
          const float4 a = x[row + i][quad], b = w[lane + 32 * j][quad];
          sums[i][j] += a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
        }
      }
    }
    __syncthreads();  // The next step overwrites the tiles.
  }

  for (int i = 0; i < kPatchM; ++i) {
    for (int j = 0; j < kPatchN; ++j) {
      const int m = m0 + row + i, n = n0 + lane + 32 * j;
      if (m < p.m && n < p.n) p.store(m, n, sums[i][j]);
    }
  }
}
