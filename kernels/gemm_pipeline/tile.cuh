// The tile: how a block's part of the output lies in the accumulators of its consumer warps.
//
// One wgmma multiplies a slab of 64 rows by a second operand of variable width. In a low tile,
// whose `Width` is 0, the weights are the slabs and x is the second operand, so that a small M
// wastes no tensor core work, and the accumulators hold the tile transposed. In a tall tile x gives
// the slabs, and the second operand is `Width` weight rows. Two warpgroups share a tall tile; or,
// in the ping-pong schedule, each has tiles of its own. A wide tile is transposed like a low one,
// but has `Width` weight rows, and multiplies only as many rows of x as a launch gives it.
#pragma once

namespace gemm_pipeline {

constexpr int kWarpgroupThreads = 128;
constexpr int kSlabRows = 64;

struct Coord {
  int m, n;
};

// Some rows of one matrix of a batch.
struct Rows {
  int matrix, first;
};

// `FewestRows` above zero makes a wide tile, for that many rows of x up to `TileM`.
template <int TileM, int Width, bool PingPong = false, int FewestRows = 0>
struct Tile {
  static constexpr bool kPingPong = PingPong;
  static constexpr int kM = TileM, kN = Width, kFewestRows = FewestRows;
  static constexpr bool kIsLow = Width == 0, kIsWide = FewestRows > 0;
  static constexpr bool kTransposed = kIsLow || kIsWide;
  static constexpr int kWarpgroups = kIsWide && Width == 3 * kSlabRows ? 3 : 2;  // Unless low.
  // For each warpgroup.
  static constexpr int kSlabs =
      kIsLow ? 1 : (kIsWide ? Width : TileM) / kSlabRows / (PingPong ? 1 : kWarpgroups);
  static constexpr int kColumns = kTransposed ? TileM : Width;
  static constexpr int kSlabAccumulators = kColumns / 2;  // For each thread.
  static constexpr int kAccumulators = kSlabs * kSlabAccumulators;

  template <int Rows>
  using WithRows = Tile<Rows, Width, PingPong, FewestRows>;

  // The first of the 16 rows that a warp has in one of its slabs.
  __device__ static int first_row(int warp, int slab) {
    return ((PingPong ? 0 : warp / 4 * kSlabs) + slab) * kSlabRows + warp % 4 * 16;
  }

  __device__ static Coord at(int row, int column) {
    return kTransposed ? Coord{column, row} : Coord{row, column};
  }

  // The position within the tile of this thread's accumulator `i`.
  __device__ static Coord position_of(int warp, int i) {
    const int lane = threadIdx.x % 32, j = i % kSlabAccumulators;
    return at(first_row(warp, i / kSlabAccumulators) + lane / 4 + j / 2 % 2 * 8,
              j / 4 * 8 + lane % 4 * 2 + j % 2);
  }
};

}  // namespace gemm_pipeline
