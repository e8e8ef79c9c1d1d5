// What the host decides for one launch. structs.py mirrors these structs.
#pragma once
#include <gemm_pipeline/schedule.cuh>
#include <ptx/shared.cuh>

namespace gemm_pipeline {

enum Reduction : int { kInSlots, kAtomic, kInCluster };

// Byte offsets into dynamic shared memory. The stages come first, each with the weights and then x.
struct SharedLayout {
  int x_offset;  // Within a stage.
  int stage_bytes;
  int extra_offset;  // A region that the operation may use, such as for block scales.
  int staging_offset, inbox_offset, barriers_offset;
};

struct KernelConfig {
  const uint8_t* packed;  // What pack_weights wrote, or null.
  float4* partials;
  uint32_t* counters;
  Schedule schedule;
  int weight_steps;  // The steps of a tile that read the weights and x. Any others follow them.
  int packed_rows;   // The weight rows that `packed` holds for each step.
  int tile_rows;     // Rows of x in a tile. A stage's other rows are neither loaded nor stored.
  int tile_n;        // Weight rows in a tile: a multiple of 16.
  int consumer_warps;
  int stages, weights_lead, x_lead;  // See Feed.
  int evict_first;
  int release_steps;  // The next kernel is released this many steps before x's last copy.
  int log_share_m, log_share_n;  // A worker is a cluster of 2^log_share_m by 2^log_share_n blocks.
  Reduction reduction;
  int resets_counters;
  SharedLayout layout;
  int early_weights;     // The weights may be read while the previous kernel is still running.
  int prefetched_steps;  // Otherwise, so many stages of packed weights go to L2 meanwhile.

  template <typename Element>
  __device__ Element* shared(int offset) const {
    return reinterpret_cast<Element*>(ptx::dynamic_shared() + offset);
  }
  __device__ int sharing_blocks() const { return 1 << (log_share_m + log_share_n); }
  __device__ int worker() const { return blockIdx.x >> (log_share_m + log_share_n); }
  __device__ int member() const { return blockIdx.x & (sharing_blocks() - 1); }
  __device__ Coord within_worker() const {
    return {member() >> log_share_n, member() & ((1 << log_share_n) - 1)};
  }

  // The row and column of this block's part of a worker's tile, counted in tiles.
  __device__ Coord coord_of(int tile) const {
    const Coord outer = schedule.coord_of(tile), inner = within_worker();
    return {(outer.m << log_share_m) + inner.m, (outer.n << log_share_n) + inner.n};
  }
};

}  // namespace gemm_pipeline
