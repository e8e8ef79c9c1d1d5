// The scheduler: which worker (a block, or a cluster that multicasts its loads) does which steps of
// which tile. A step is 128 bytes of K.
//
// Lay the steps of the first `split_tiles` tiles end to end, and cut that line into `pieces` of
// equal length. Workers take pieces in turn, and then the remaining tiles whole. With no split
// tiles this is data-parallel; with a whole number of pieces for each tile, split-K; and with one
// piece for each worker, Stream-K.
#pragma once
#include <stdint.h>

#include <gemm_pipeline/tile.cuh>

namespace gemm_pipeline {

// Division by a number that the host knows, as a multiplication. Exact below 2^31.
struct Divisor {
  int value;
  uint32_t multiplier;
  int shift;

  __device__ int divide(int n) const {
    return static_cast<uint64_t>(static_cast<uint32_t>(n)) * multiplier >> shift;
  }
};

// Consecutive steps of one tile. `piece` means something only where they are not the whole tile.
struct Segment {
  int tile, first_step, steps, piece;
  int left;      // Steps of the piece that are still to come.
  bool is_last;  // Whether the worker ends after it.
};

struct Schedule {
  int workers, tiles, split_tiles, pieces;
  Divisor steps;                     // The steps in one tile.
  Divisor piece_steps, piece_share;  // A piece is piece_steps / piece_share steps long.
  // Tiles are numbered down groups of tile rows, so that those in flight share operands in L2.
  Divisor group_tiles, group_rows, last_group_rows;
  int last_group;
  // Stream-K's line is so many equal runs, each along one row of tiles. Workers at the same place
  // in different runs then read the same weights at the same time.
  int runs;
  Divisor run_tiles;
  // Whether a piece that starts within a tile leaves that tile to the end. Workers then start at
  // the first step of K and end at the last, so they read the same operands at the same time. In
  // the plain order each is at another step, and L2 has to hold the whole of both operands.
  int ends_with_first;

  __device__ int start_of(int piece) const { return piece_share.divide(piece * piece_steps.value); }
  __device__ int piece_at(int step) const {
    return piece_steps.divide((step + 1) * piece_share.value - 1);
  }
  __device__ int first_piece_of(int tile) const { return piece_at(tile * steps.value); }
  __device__ int last_piece_of(int tile) const { return piece_at((tile + 1) * steps.value - 1); }

  // The row and column of a tile, counted in tiles.
  __device__ Coord coord_of(int tile) const {
    if (runs > 1 && tile < split_tiles) {
      const int run = run_tiles.divide(tile);
      tile = (tile - run * run_tiles.value) * runs + run;
    }
    const int group = group_tiles.divide(tile), within = tile - group * group_tiles.value;
    const Divisor rows = group == last_group ? last_group_rows : group_rows;
    const int n = rows.divide(within);
    return {group * group_rows.value + within - n * rows.value, n};
  }

  // The first segment of a work item. The pieces come first, and then the whole tiles.
  __device__ Segment first_segment(int item) const {
    const bool is_piece = item < pieces;
    const int at = is_piece ? start_of(item) : (item - pieces + split_tiles) * steps.value;
    const int length = is_piece ? start_of(item + 1) - at : steps.value, tile = steps.divide(at);
    const int first = at - tile * steps.value;
    if (ends_with_first && first > 0 && first + length > steps.value) {
      return from_start(item, tile + 1, length);
    }
    return segment(item, tile, first, length, length);
  }

  // The segment that the same worker does next.
  __device__ Segment after(Segment last) const {
    if (last.left == 0) return first_segment(last.piece + workers);
    if (start_of(last.piece + 1) > (last.tile + 1) * steps.value) {
      return from_start(last.piece, last.tile + 1, last.left);
    }
    const int tile = steps.divide(start_of(last.piece));
    return segment(last.piece, tile, steps.value - last.left, last.left, last.left);
  }

  // The segment of a piece that starts at step 0 of `tile`, which is not the piece's first tile.
  __device__ Segment from_start(int piece, int tile, int left) const {
    return segment(piece, tile, 0, start_of(piece + 1) - tile * steps.value, left);
  }

  // The segment of `tile` that starts at its step `first`. It ends with the tile, or after `most`
  // steps. `left` counts the steps that the work item still has to do, this segment's included.
  __device__ Segment segment(int item, int tile, int first, int most, int left) const {
    const int count = min(most, steps.value - first), items = pieces + tiles - split_tiles;
    return {tile, first, count, item, left - count, count == left && item + workers >= items};
  }
};

}  // namespace gemm_pipeline
