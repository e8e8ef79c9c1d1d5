// What one consumer warp knows: its place in the tile, its stages and its share of a reduction.
#pragma once
#include <gemm_pipeline/config.cuh>
#include <gemm_pipeline/reduction.cuh>
#include <gemm_pipeline/ring.cuh>
#include <gemm_pipeline/staging.cuh>

namespace gemm_pipeline {

// Where the operands lie in stage 0, and the distance to the next stage.
struct Stages {
  const uint8_t* w;
  const uint8_t* x;
  int bytes;
};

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

  // The position of a segment's tile within the output.
  __device__ Coord corner_of(Segment segment) const {
    const Coord tile = config.coord_of(segment.tile);
    return {tile.m * config.tile_rows, tile.n * config.tile_n};
  }
  template <typename Element>
  __device__ OutputTile<Element> tile_of(Segment segment, Output<Element> y) const {
    const Coord corner = corner_of(segment);
    return {y.values + static_cast<int64_t>(corner.m) * y.n + corner.n,
            y.n,
            {min(config.tile_rows, y.m - corner.m), min(config.tile_n, y.n - corner.n)}};
  }
  __device__ bool is_whole(Segment segment) const {
    return segment.steps == config.schedule.steps.value;
  }

  // Adds up a split tile. Returns whether `acc` now holds the finished sums, for this warp to
  // store.
  __device__ bool reduce(float (&acc)[T::kAccumulators], Segment segment, Coord size) const {
    if (is_whole(segment)) return true;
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
    T::kAccumulators <= kMostAccumulatorsKept ? add_in_order(acc, parts)
                                              : reload_in_order(acc, parts);
    if (config.reduction == kAtomic) clear_slot<T::kAccumulators>(parts);
    return true;
  }
};

}  // namespace gemm_pipeline
