// What one consumer warp knows: its place in the tile, its stages and its share of a reduction.
#pragma once
#include <gemm_pipeline/config.cuh>
#include <gemm_pipeline/reduction.cuh>
#include <gemm_pipeline/ring.cuh>
#include <gemm_pipeline/staging.cuh>
#include <type_traits>

namespace gemm_pipeline {

// Where the operands lie in stage 0, and the distance to the next stage.
struct Stages {
  const uint8_t* w;
  const uint8_t* x;
  int bytes;
};

template <typename Y>
using ElementOf = std::remove_pointer_t<decltype(Y::values)>;
template <typename Y>
using TileOf = OutputTile<ElementOf<Y>, Y::kSums>;

template <typename T>
struct Consumer {
  const KernelConfig& config;
  Ring ring;
  int warp;
  uint64_t* inbox_barriers;

  __device__ Stages stages() const {
    return {config.shared<uint8_t>(0), config.shared<uint8_t>(config.layout.x_offset),
            config.layout.stage_bytes};
  }
  __device__ uint8_t* staging() const {
    return config.shared<uint8_t>(config.layout.staging_offset);
  }

  // The position of this warp's first element within the tile.
  __device__ Coord corner() const { return T::at(T::first_row(warp, 0), 0); }

  // The position of a segment's tile within the output, or within its matrix of a batch.
  template <typename Y>
  __device__ Coord corner_of(Segment segment, const Y& y) const {
    const Coord tile = config.coord_of(segment.tile);
    return {y.rows_of(tile.m, config.tile_rows).first, tile.n * config.tile_n};
  }
  __device__ int left_of(Segment segment) const {
    return config.coord_of(segment.tile).n * config.tile_n;
  }
  template <typename Y>
  __device__ int matrix_of(Segment segment, const Y& y) const {
    return y.rows_of(config.coord_of(segment.tile).m, config.tile_rows).matrix;
  }
  template <typename Y>
  __device__ TileOf<Y> tile_of(Segment segment, const Y& y) const {
    const Coord corner = corner_of(segment, y);
    const int64_t row = matrix_of(segment, y) * y.m + corner.m;
    return {y.values + row * y.pitch + corner.n / Y::kSums,
            y.pitch,
            {min(config.tile_rows, y.m - corner.m), min(config.tile_n, y.n - corner.n)},
            Y::kIsShuffled};
  }
  __device__ bool is_whole(Segment segment) const {
    return segment.steps == config.schedule.steps.value;
  }

  // Adds up a split tile. Returns whether `acc` now holds the finished sums, for this warp to
  // store.
  __device__ bool reduce(float (&acc)[T::kAccumulators], Segment segment, Coord size) const {
    if constexpr (T::kPingPong || T::kIsWide) {
      return true;  // These tiles are never split along K.
    } else {
      return is_whole(segment) || add_parts(acc, segment, size);
    }
  }

  __device__ bool add_parts(float (&acc)[T::kAccumulators], Segment segment, Coord size) const {
    if (corner().m >= size.m || corner().n >= size.n) return false;
    if (config.reduction == kInCluster) {
      // The blocks of the cluster take turns to own the accumulators of a warp.
      const int count = config.schedule.piece_share.value;
      const int turn = config.schedule.piece_share.divide(warp);
      float4* const inbox = config.shared<float4>(config.layout.inbox_offset) +
                            turn * (count - 1) * 32 * T::kAccumulators / 4;
      return add_at_owner(acc, count, warp - turn * count, inbox, inbox_barriers + warp);
    }
    const Partials parts = publish_partials(acc, config, segment, warp);
    if (parts.count == 0) return false;
    if constexpr (T::kAccumulators <= kMostAccumulatorsKept) {
      add_in_order<T::kIsLow>(acc, parts);
    } else {
      reload_in_order(acc, parts);
    }
    if (config.reduction == kAtomic) clear_slot<T::kAccumulators>(parts);
    return true;
  }
};

}  // namespace gemm_pipeline
