// All that the host decides for one launch of a GEMM, and passes as an argument.
#pragma once
#include <ptx/shared.cuh>
#include <schedule.cuh>

enum Reduction : int { kInSlots, kAtomic, kInCluster };

// Filled in by common/pipeline.py.
struct Plan {
  const uint8_t* packed;  // What pack_weights wrote, or null.
  float4* partials;
  uint32_t* counters;
  Schedule schedule;
  int weight_steps;  // Those of a tile that come from the weights and x, before any tail.
  int tile_rows;     // Of x. The rest of a stage is never loaded, and its sums are never stored.
  int tile_n;        // Weight rows in a tile: a multiple of 16.
  int consumer_warps;
  int stages, weights_lead, x_lead;  // See Feed.
  int evict_first;
  int release_steps;  // The next kernel is released this many steps before x's last copy.
  int log_share_m, log_share_n;  // A worker is a cluster of 2^this tiles along M and along N.
  Reduction reduction;
  int resets_counters;
  // Shared memory: the stages (weights, then x), and then these offsets. The first region
  // after the stages is for the operation to use as it likes.
  int x_offset, stage_bytes, own_offset, staging_offset, inbox_offset, barriers_offset;

  template <typename Element>
  __device__ Element* shared(int offset) const {
    return reinterpret_cast<Element*>(ptx::dynamic_shared() + offset);
  }
  __device__ int sharing_blocks() const { return 1 << (log_share_m + log_share_n); }
  __device__ int worker() const { return blockIdx.x >> (log_share_m + log_share_n); }
  __device__ int member() const { return blockIdx.x & (sharing_blocks() - 1); }
  __device__ Place within_worker() const {
    return {member() >> log_share_n, member() & ((1 << log_share_n) - 1)};
  }

  // This block's tile within a worker's tile, counted in tiles.
  __device__ Place place_of(int tile) const {
    const Place outer = schedule.place_of(tile), inner = within_worker();
    return {(outer.m << log_share_m) + inner.m, (outer.n << log_share_n) + inner.n};
  }
};
