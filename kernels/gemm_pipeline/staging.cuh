// Rounds a warp's accumulators and writes them to the output. They pass through shared memory by
// stmatrix, so that each thread writes eight neighbouring elements of a row.
#pragma once
#include <formats.cuh>
#include <gemm_pipeline/tile.cuh>
#include <ptx/shared.cuh>

namespace gemm_pipeline {

// A staging row holds 64 values of 16 bits. The padding spreads eight rows over all banks.
constexpr int kStagingPitch = 64 * 2 + 16;

// `n` and all columns count weight rows. Each column of the output takes `Sums` of them, and its
// result lies in the place of the first.
template <typename Element, int Sums = 1>
struct Output {
  static constexpr int kSums = Sums;
  Element* values;
  int m, n, pitch;
  static constexpr bool kIsShuffled = false;  // See OutputTile.

  // Where a row of tiles starts. A batch hides this with its own.
  __device__ Rows rows_of(int tile_m, int tile_rows) const { return {0, tile_m * tile_rows}; }
};

// The part of a tile that lies within the output. Its rows are written up to a multiple of 8.
template <typename Element, int Sums>
struct OutputTile {
  Element* corner;
  int pitch;
  Coord size;
  bool is_shuffled;  // Of each 32 weight rows, the second eight have changed places with the third.

  __device__ void write_eight(Coord at, const uint8_t* staged) const {
    if (is_shuffled && (at.n / 8 ^ at.n / 16) % 2) at.n ^= 24;
    const uint4 v = *reinterpret_cast<const uint4*>(staged);
    if (at.m >= size.m || at.n >= size.n) return;
    Element* const to = corner + static_cast<int64_t>(at.m) * pitch + at.n / Sums;
    if constexpr (Sums == 2 && sizeof(Element) == 2) {
      *reinterpret_cast<uint2*>(to) = {__byte_perm(v.x, v.y, 0x5410),
                                       __byte_perm(v.z, v.w, 0x5410)};
    } else if constexpr (Sums == 2) {
      *reinterpret_cast<uint32_t*>(to) =
          __byte_perm(__byte_perm(v.x, v.y, 0x40), __byte_perm(v.z, v.w, 0x40), 0x5410);
    } else if constexpr (sizeof(Element) == 2) {
      *reinterpret_cast<uint4*>(to) = v;
    } else {
      *reinterpret_cast<uint2*>(to) = {__byte_perm(v.x, v.y, 0x6420),
                                       __byte_perm(v.z, v.w, 0x6420)};
    }
  }
};

// Returns a function from i to accumulators 2 * i and 2 * i + 1, rounded and packed in one word.
template <typename Element, int Count>
__device__ inline auto pairs_of(const float (&acc)[Count]) {
  return
      [&](int i) { return round_pair(static_cast<Element*>(nullptr), acc[2 * i], acc[2 * i + 1]); };
}

// Stages a square of 16x16 at `corner`, in the output's order: pairs 4 * group to 4 * group + 3 of
// every lane.
template <typename T, typename Pairs>
__device__ inline void stage_square(Pairs pair, int group, uint8_t* corner) {
  const int lane = threadIdx.x % 32;
  const Coord matrix = T::at(lane / 8 % 2 * 8, lane / 16 * 8);
  const uint32_t pairs[] = {pair(4 * group), pair(4 * group + 1), pair(4 * group + 2),
                            pair(4 * group + 3)};
  ptx::store_matrices(corner + (matrix.m + lane % 8) * kStagingPitch + 2 * matrix.n, pairs,
                      T::kTransposed);
}

// Synchronises a warp, or its warpgroup. A block may have up to three consumer warpgroups.
__device__ inline void sync_writers(int warp, bool whole_warpgroup) {
  if (!whole_warpgroup) {
    __syncwarp();
  } else if (warp < 4) {
    ptx::named_barrier<1>(kWarpgroupThreads);
  } else if (warp < 8) {
    ptx::named_barrier<2>(kWarpgroupThreads);
  } else {
    ptx::named_barrier<3>(kWarpgroupThreads);
  }
}

// Where a warp of a low tile stages its accumulators: 16 values in each of T::kM rows.
template <typename T>
__device__ inline uint8_t* staging_columns(uint8_t* staging, int warp) {
  return staging + warp / 4 * T::kM * kStagingPitch + warp % 4 * 32;
}

template <typename T, typename Element>
__device__ inline void stage_columns(const float (&acc)[T::kAccumulators], int warp,
                                     uint8_t* staging) {
#pragma unroll
  for (int group = 0; group < T::kM / 16; ++group) {
    stage_square<T>(pairs_of<Element>(acc), group,
                    staging_columns<T>(staging, warp) + 16 * group * kStagingPitch);
  }
}

// A warp writes its part of a tall tile in strips of 16 rows and up to 64 columns.
template <typename T>
constexpr int kStrips = (T::kColumns + 63) / 64 * T::kSlabs;

template <typename T, typename Pairs, typename Element, int Sums>
__device__ inline void store_strip(Pairs pair, int strip, int warp, uint8_t* staging,
                                   OutputTile<Element, Sums> tile) {
  constexpr int kSquares = T::kColumns / 16, kOfASlab = kStrips<T> / T::kSlabs;
  const int lane = threadIdx.x % 32, slab = strip / kOfASlab, first = strip % kOfASlab * 4;
  staging += warp * 16 * kStagingPitch;
#pragma unroll
  for (int i = 0; i < 4 && first + i < kSquares; ++i) {
    stage_square<T>(pair, slab * kSquares + first + i, staging + 32 * i);
  }
  __syncwarp();
  const Coord corner{T::first_row(warp, slab), 16 * first};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int m = 4 * i + lane / 8, n = lane % 8 * 8;
    tile.write_eight({corner.m + m, corner.n + n}, staging + m * kStagingPitch + 2 * n);
  }
  __syncwarp();
}

// A warpgroup writes each slab of a wide tile in parts of 64 rows of x, through its staging rows.
template <typename T, typename Element, int Sums>
__device__ inline void store_wide_tile(const float (&acc)[T::kAccumulators], int warp,
                                       uint8_t* staging, OutputTile<Element, Sums> tile) {
  const int lane = threadIdx.x % 32, m = warp % 4 * 4 + lane / 8, n = lane % 8 * 8;
  staging += warp / 4 * kSlabRows * kStagingPitch;
#pragma unroll
  for (int top = 0; top < T::kM; top += kSlabRows) {
    if (top >= tile.size.m) break;
#pragma unroll
    for (int slab = 0; slab < T::kSlabs; ++slab) {
      const auto pair = [&](int i) {  // The last square may have only eight rows.
        constexpr int kPairs = T::kSlabAccumulators / 2;
        return i < kPairs ? pairs_of<Element>(acc)(slab * kPairs + i) : 0;
      };
#pragma unroll
      for (int row = 0; row < kSlabRows && top + row < T::kM; row += 16) {
        stage_square<T>(pair, (top + row) / 16, staging + row * kStagingPitch + warp % 4 * 32);
      }
      sync_writers(warp, true);
#pragma unroll
      for (int row = 0; row < kSlabRows && top + row < T::kM; row += 16) {
        tile.write_eight({top + row + m, T::first_row(warp / 4 * 4, slab) + n},
                         staging + (row + m) * kStagingPitch + 2 * n);
      }
      sync_writers(warp, true);
    }
  }
}

// `staging` has 64 rows for each warpgroup, or a low tile's T::kM. Its warps have only 16 elements
// of each output row, so if the `whole_warpgroup` calls this, they write the rows together.
template <typename T, typename Element, int Sums>
__device__ inline void store_tile(const float (&acc)[T::kAccumulators], int warp,
                                  bool whole_warpgroup, uint8_t* staging,
                                  OutputTile<Element, Sums> tile) {
  if constexpr (T::kIsWide) {
    store_wide_tile<T>(acc, warp, staging, tile);
  } else if constexpr (T::kIsLow) {
    const int lane = threadIdx.x % 32;
    stage_columns<T, Element>(acc, warp, staging);
    staging = staging_columns<T>(staging, warp / 4 * 4);
    sync_writers(warp, whole_warpgroup);
    const int m = whole_warpgroup ? warp % 4 * 4 + lane / 8 : lane / 2;
    const int n = whole_warpgroup ? lane % 8 * 8 : warp % 4 * 16 + lane % 2 * 8;
#pragma unroll
    for (int top = 0; top < T::kM; top += 16) {
      tile.write_eight({top + m, warp / 4 * kSlabRows + n},
                       staging + (top + m) * kStagingPitch + 2 * n);
    }
    sync_writers(warp, whole_warpgroup);  // The next tile overwrites the staging rows.
  } else {
#pragma unroll
    for (int strip = 0; strip < kStrips<T>; ++strip) {
      store_strip<T>(pairs_of<Element>(acc), strip, warp, staging, tile);
    }
  }
}

}  // namespace gemm_pipeline
