// How a block's tile of the output lies in the registers of its consumer warps.
//
// wgmma multiplies a slab of 64 rows by a narrower or wider operand, its columns. For up to 64 rows
// of x the weights are the slabs and x is the columns, so that small M wastes no tensor core work;
// the sums then come out transposed. Taller tiles are the other way round, and `Width` weight
// rows wide.
#pragma once

constexpr int kWarpgroupThreads = 128;
constexpr int kSlabRows = 64;

struct Place {
  int m, n;
};

template <int TileM, int Width = 128>
struct Tile {
  static constexpr int kM = TileM;
  static constexpr bool kTransposed = TileM <= kSlabRows;
  static constexpr int kSlabs = kTransposed ? 1 : TileM / (2 * kSlabRows);  // For each warpgroup.
  static constexpr int kColumns = kTransposed ? TileM : Width;
  static constexpr int kSlabSums = kColumns / 2;  // For each thread.
  static constexpr int kSums = kSlabs * kSlabSums;
  static_assert(kColumns % 16 == 0, "one matrix store covers 16 columns");

  // The first of the 16 rows that a warp has in one of its slabs.
  __device__ static int first_row(int warp, int slab) {
    return (warp / 4 * kSlabs + slab) * kSlabRows + warp % 4 * 16;
  }

  __device__ static Place at(int row, int column) {
    return kTransposed ? Place{column, row} : Place{row, column};
  }

  // Where this thread's sum number `i` belongs in the tile.
  __device__ static Place of_sum(int warp, int i) {
    const int lane = threadIdx.x % 32, j = i % kSlabSums;
    return at(first_row(warp, i / kSlabSums) + lane / 4 + j / 2 % 2 * 8,
              j / 4 * 8 + lane % 4 * 2 + j % 2);
  }
};
