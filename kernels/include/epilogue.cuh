// Writes a warpgroup's transposed sums as bf16. They turn round in shared memory, so that eight
// threads write one 128-byte line of the output.
#pragma once
#include <cuda_bf16.h>

#include <main_loop.cuh>

// 16 bytes of padding spread the eight rows of a matrix store over all banks.
constexpr int kStagingPitch = kWarpgroupRows * sizeof(__nv_bfloat16) + 16;

// The part of the output that a warpgroup owns. `columns` is a multiple of 8.
struct OutputTile {
  __nv_bfloat16* corner;
  int pitch, rows, columns;
};

__device__ inline uint32_t pack_bf16(float low, float high) {
  const __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
  return pair.x | static_cast<uint32_t>(pair.y) << 16;
}

// For blocks of one or two consumer warpgroups.
__device__ inline void sync_warpgroup() {
  if (threadIdx.x < kWarpgroupThreads) {
    ptx::named_barrier<1>(kWarpgroupThreads);
  } else {
    ptx::named_barrier<2>(kWarpgroupThreads);
  }
}

// `staging` is the warpgroup's own: kStagingPitch bytes for each row of the tile.
template <int Count>
__device__ inline void store_tile(const float (&sums)[Count], float scale, uint8_t* staging,
                                  OutputTile tile) {
  static_assert(Count % 8 == 0, "one matrix store covers 16 rows of the output");
  const int thread = threadIdx.x % kWarpgroupThreads, lane = thread % 32;

  uint8_t* lane_row =
      staging + (lane / 16 * 8 + lane % 8) * kStagingPitch + thread / 32 * 32 + lane / 8 % 2 * 16;
#pragma unroll
  for (int group = 0; group < Count / 8; ++group) {
    uint32_t pairs[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      pairs[i] = pack_bf16(scale * sums[8 * group + 2 * i], scale * sums[8 * group + 2 * i + 1]);
    }
    ptx::store_matrices_transposed(lane_row + 16 * group * kStagingPitch, pairs);
  }
  sync_warpgroup();

  const int column = thread % 8 * 8;
#pragma unroll
  for (int group = 0; group < Count / 8; ++group) {
    const int row = 16 * group + thread / 8;
    const uint4 piece = *reinterpret_cast<const uint4*>(staging + row * kStagingPitch + 2 * column);
    if (row < tile.rows && column < tile.columns) {
      *reinterpret_cast<uint4*>(tile.corner + static_cast<size_t>(row) * tile.pitch + column) =
          piece;
    }
  }
  sync_warpgroup();  // The next tile overwrites the staging rows.
}
