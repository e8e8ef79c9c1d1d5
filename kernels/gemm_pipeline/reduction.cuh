// Adds up the partial sums of a tile that several blocks have worked on: see stream_k.md.
// Each warp reduces its own part of the tile. Accumulators travel in register order, four at a time
// (a quad), so every access is 16 bytes a lane and contiguous across the warp.
#pragma once
#include <gemm_pipeline/config.cuh>
#include <ptx/cluster.cuh>
#include <ptx/global.cuh>
#include <ptx/mbarrier.cuh>

namespace gemm_pipeline {

// With more than this, no registers are left to load the other parts beside them.
constexpr int kMostAccumulatorsKept = 96;

// The partial sums of one warp in global memory, in the order of k. Part `mine` is still in
// registers.
struct Partials {
  float4* first;  // This lane's first quad of part 0.
  int stride;
  int count, mine;

  __device__ float4* at(int part, int quad) const {
    return first + static_cast<int64_t>(part) * stride + 32 * quad;
  }
};

template <int Count>
__device__ inline float4 quad_of(const float (&acc)[Count], int quad) {
  return {acc[4 * quad], acc[4 * quad + 1], acc[4 * quad + 2], acc[4 * quad + 3]};
}

__device__ inline void add_quad(float* to, float4 quad) {
  to[0] += quad.x, to[1] += quad.y, to[2] += quad.z, to[3] += quad.w;
}

// Adds the parts from first to last, whichever block does it, so the result is deterministic. It
// loads as much at once as there are registers for, of which a low tile has fewer.
template <bool IsLow, int Count>
__device__ inline void add_in_order(float (&acc)[Count], Partials parts) {
  constexpr int kQuads = Count < 32                               ? Count / 4
                         : Count == 32 || (Count == 64 && !IsLow) ? 8
                         : Count == 40                            ? 5
                         : Count % 24                             ? 4
                                                                  : 6;
  constexpr int kParts = Count < 32 ? 8 / kQuads : 2;
  static_assert(Count % (4 * kQuads) == 0);
#pragma unroll
  for (int first = 0; first < Count / 4; first += kQuads) {
    float totals[4 * kQuads] = {};
#pragma unroll 1
    for (int part = 0; part < parts.count; part += kParts) {
      float4 values[kParts * kQuads];
#pragma unroll
      for (int i = 0; i < kParts * kQuads; ++i) {
        const int from = part + i / kQuads, quad = first + i % kQuads;
        values[i] = from == parts.mine ? quad_of(acc, quad) : float4{};
        if (from != parts.mine && from < parts.count)
          values[i] = ptx::load_l2(parts.at(from, quad));
      }
#pragma unroll
      for (int i = 0; i < kParts * kQuads; ++i) add_quad(totals + 4 * (i % kQuads), values[i]);
    }
#pragma unroll
    for (int i = 0; i < 4 * kQuads; ++i) acc[4 * first + i] = totals[i];
  }
}

// As add_in_order, for more than kMostAccumulatorsKept. Every part must be in its slot.
template <int Count>
__device__ inline void reload_in_order(float (&acc)[Count], Partials parts) {
#pragma unroll
  for (float& sum : acc) sum = 0;
#pragma unroll 1
  for (int part = 0; part < parts.count; ++part) {
#pragma unroll
    for (int quad = 0; quad < Count / 4; ++quad)
      add_quad(acc + 4 * quad, ptx::load_l2(parts.at(part, quad)));
  }
}

// Reduces within a cluster. Each block sends its accumulators to the inbox in the shared memory of
// block `owner`, which adds them to its own in the order of their ranks. Returns whether this block
// is the owner.
template <int Count>
__device__ inline bool add_at_owner(float (&acc)[Count], int count, int owner, float4* inbox,
                                    uint64_t* barrier) {
  constexpr int kQuads = Count / 4;
  const int rank = ptx::cluster_rank(), lane = threadIdx.x % 32;
  if (rank != owner) {
    inbox += (rank - (rank > owner)) * 32 * kQuads;
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) {
      ptx::send_to_block(inbox + 32 * quad + lane, quad_of(acc, quad), barrier, owner);
    }
    return false;
  }
  if (lane == 0) ptx::mbarrier_arrive_expecting(barrier, (count - 1) * 32 * sizeof acc);
  ptx::mbarrier_wait(barrier, 0);
#pragma unroll 1
  for (int part = 1; part < count; ++part, inbox += 32 * kQuads) {
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) add_quad(acc + 4 * quad, inbox[32 * quad + lane]);
  }
  return true;
}

// Increments the tile's arrival counter. The warp that arrives last finds all parts written, so no
// warp ever waits. Its increment also wraps the counter to zero, unless a memset is to do that.
__device__ inline bool draws_last_ticket(uint32_t* counter, int count, bool resets) {
  __syncwarp();
  uint32_t ticket = 0;
  if (threadIdx.x % 32 == 0) ticket = ptx::draw_ticket(counter, resets ? count - 1 : ~0u);
  __syncwarp();
  return __shfl_sync(~0u, ticket, 0) == count - 1;
}

// Reads the arrival counter. If all others have arrived, this warp need neither increment it nor
// write its slot.
__device__ inline bool finds_itself_last(uint32_t* counter, int count, bool resets) {
  uint32_t drawn = 0;
  if (threadIdx.x % 32 == 0) {
    drawn = ptx::tickets_drawn(counter);
    if (resets && drawn == count - 1) *counter = 0;
  }
  __syncwarp();
  return __shfl_sync(~0u, drawn, 0) == count - 1;
}

// For the deterministic reduction, each part has its own slot in global memory.
template <int Count>
__device__ inline void write_slot(const float (&acc)[Count], Partials slots) {
#pragma unroll
  for (int quad = 0; quad < Count / 4; ++quad) {
    ptx::store_l2(slots.at(slots.mine, quad), quad_of(acc, quad));
  }
}

// For the atomic reduction, all parts are added into the first slot, in any order. The warp that
// reads the total then clears it for the next launch.
template <int Count>
__device__ inline void add_to_slot(const float (&acc)[Count], Partials slots) {
#pragma unroll
  for (int quad = 0; quad < Count / 4; ++quad) ptx::add_l2(slots.at(0, quad), quad_of(acc, quad));
}

template <int Count>
__device__ inline void clear_slot(Partials slots) {
  for (int quad = 0; quad < Count / 4; ++quad) ptx::store_l2(slots.at(0, quad), {});
}

// Publishes a warp's partial sums in the workspace. The last contributor gets the Partials to add
// up, and all others get none.
template <int Count>
__device__ inline Partials publish_partials(const float (&acc)[Count], const KernelConfig& config,
                                            Segment segment, int warp) {
  const Schedule& schedule = config.schedule;
  constexpr int kWarpQuads = 32 * Count / 4;
  // The numbers of pieces and of tiles both only rise, so their sum is a slot of its own for each
  // part.
  const bool atomic = config.reduction == kAtomic;
  const int first = schedule.first_piece_of(segment.tile);
  const int64_t slot = segment.tile + (atomic ? 0 : first);
  const int warps = config.sharing_blocks() * config.consumer_warps;
  const int rank = config.member() * config.consumer_warps + warp;
  const Partials slots{config.partials + (slot * warps + rank) * kWarpQuads + threadIdx.x % 32,
                       warps * kWarpQuads, schedule.last_piece_of(segment.tile) - first + 1,
                       segment.piece - first};
  uint32_t* const counter = config.counters + segment.tile * warps + rank;
  // In the last of several tiles that a block works on, the other contributors have usually
  // finished, since they did that tile first. The block then need not write its own partial sums.
  const int length = schedule.start_of(segment.piece + 1) - schedule.start_of(segment.piece);
  const bool is_late = segment.left == 0 && segment.steps < length;
  if (Count <= kMostAccumulatorsKept && is_late && !atomic &&
      finds_itself_last(counter, slots.count, config.resets_counters)) {
    return slots;
  }
  atomic ? add_to_slot(acc, slots) : write_slot(acc, slots);
  if (!draws_last_ticket(counter, slots.count, config.resets_counters)) return {};
  return atomic ? Partials{slots.first, 0, 1, -1} : slots;
}

}  // namespace gemm_pipeline
