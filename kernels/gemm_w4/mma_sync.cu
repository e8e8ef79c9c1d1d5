// The tensor cores of sm_80, fed with weights that are decoded in registers as they lie in memory.
// A block takes 16 weight rows and 16 rows of x, and its warps share out K.
// Limit: every block reads all of its x from L2, four times the bytes of its weights.
#include <ptx/mma.cuh>
#include <ptx/shared.cuh>

#include "decode.cuh"

constexpr int kTile = 16;
constexpr int kRun = 32;  // A lane's neighbouring weights: 16 bytes, and all of one group.

struct Run {
  uint32_t words[4];
  Decoder decoder;
};

__device__ inline Run load_run(const Weights& w, int64_t row, int k) {
  if (row >= w.n || k >= w.k) return {};
  const uint4 v = *reinterpret_cast<const uint4*>(w.nibbles + (row * w.k + k) / 2);
  const uint32_t scale = bits_of<uint16_t>(w.scale(row, k));
  return {{v.x, v.y, v.z, v.w}, {scale * 0x10001u, w.zero(row, k) * 0x10001u}};
}

extern "C" __global__ void mma_sync(const Problem p) {
  const int n0 = blockIdx.x * kTile, m0 = blockIdx.y * kTile;
  const int warp = threadIdx.x / 32, warps = blockDim.x / 32;
  const int quad = threadIdx.x % 32 / 4, member = threadIdx.x % 4;

  float sums[kTile / 8][4] = {};
#pragma unroll 2
  for (int k0 = 4 * kRun * warp; k0 < p.w.k; k0 += 4 * kRun * warps) {
    const int k = k0 + kRun * member;
    const Run runs[] = {load_run(p.w, n0 + quad, k), load_run(p.w, n0 + quad + 8, k)};
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      uint32_t a[2][4];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        a[i / 4][i % 4] = runs[i % 2].decoder.pair(runs[i % 2].words[word], i / 2);
      }
#pragma unroll
      for (int j = 0; j < kTile / 8; ++j) {
        // A dot product does not mind the order of k, so x is paired as the nibbles are.
        const int row = m0 + 8 * j + quad;
        uint4 x{};
        if (row < p.m && k < p.w.k)
          x = *reinterpret_cast<const uint4*>(p.x_row(row) + k + 8 * word);
        ptx::mma(Formats<Value, Value>{}, sums[j], a[0],
                 {__byte_perm(x.x, x.z, 0x5410), __byte_perm(x.x, x.z, 0x7632)});
        ptx::mma(Formats<Value, Value>{}, sums[j], a[1],
                 {__byte_perm(x.y, x.w, 0x5410), __byte_perm(x.y, x.w, 0x7632)});
      }
    }
  }

  auto* shares = reinterpret_cast<float (*)[kTile][kTile]>(ptx::dynamic_shared());
#pragma unroll
  for (int i = 0; i < kTile / 2; ++i) {
    shares[warp][i / 4 * 8 + 2 * member + i % 2][quad + i / 2 % 2 * 8] = sums[i / 4][i % 4];
  }
  __syncthreads();
  for (int element = threadIdx.x; element < kTile * kTile; element += blockDim.x) {
    const int row = element / kTile, column = element % kTile;
    float sum = 0;
    for (int share = 0; share < warps; ++share) sum += shares[share][row][column];
    if (m0 + row < p.m && n0 + column < p.w.n) p.store(m0 + row, n0 + column, sum);
  }
}
