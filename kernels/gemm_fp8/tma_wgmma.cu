// Warp specialisation: the copy engine streams operands through a ring in shared memory, and
// warpgroups multiply them as they arrive. One main loop serves every schedule.
// Limit: memory bandwidth for small M, where every weight is read once; the tensor cores for large
// M.
//
// The weights and x have a producer warp each. In a chained launch the weights' producer does not
// wait for the previous kernel, so memory stays busy while that kernel drains.
#include <epilogue.cuh>
#include <main_loop.cuh>
#include <ptx/bulk_copy.cuh>
#include <ptx/cache.cuh>
#include <ptx/dependent_launch.cuh>
#include <ptx/warp.cuh>
#include <reduction.cuh>
#include <schedule.cuh>

#include "block_scales.cuh"
#include "problem.cuh"

enum Reduction : int { kInSlots, kAtomic, kInCluster };

// Filled in by tma_wgmma.py.
struct Plan {
  float4* partials;
  uint32_t* counters;
  Schedule schedule;
  int tile_n;  // Weight rows in a tile: a multiple of 16.
  int consumer_warps;
  int stages, in_flight;
  int packed;  // Problem::w is what pack_weights wrote.
  int evict_first;
  int release_steps;  // The next kernel is released this many steps before x's last copy.
  int log_share_m, log_share_n;  // A worker is a cluster of 2^this tiles along M and along N.
  Reduction reduction;
  int resets_counters;
  // Shared memory: the stages (weights, then x), and then these offsets.
  int x_offset, stage_bytes, scales_offset, staging_offset, inbox_offset, barriers_offset;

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

// The first copies of a block, where x is one tile high. Working out a segment and setting up the
// whole ring takes a few hundred instructions, in which memory would idle.
struct HeadStart {
  const W* packed;  // Or null.
  int copies;       // None, where this does not apply.
  int tile_n, stage_bytes, barriers_offset, evict_first;
  int piece_steps;
  Divisor piece_share, steps;

  __device__ void run(const ptx::TensorMap& map) const {
    const int at = piece_share.divide(blockIdx.x * piece_steps), bytes = tile_n * kSwizzleBytes;
    const uint64_t policy = ptx::l2_policy(evict_first);
    Ring ring{reinterpret_cast<uint64_t*>(ptx::dynamic_shared() + barriers_offset)};
#pragma unroll 1
    for (; ring.stage < copies; ++ring.stage) {
      uint8_t* const to = ptx::dynamic_shared() + ring.stage * stage_bytes;
      uint64_t* const full = ring.full(kWeights);
      ptx::mbarrier_init(full, 1);
      ptx::fence_mbarrier_init();
      ptx::mbarrier_arrive_expecting(full, bytes);
      const int step = at + ring.stage, tile = steps.divide(step);
      if (packed) {
        ptx::load_bulk(to, packed + static_cast<int64_t>(step) * bytes, bytes, full, policy);
      } else {
        ptx::load_box(to, map, (step - tile * steps.value) * kSwizzleBytes, tile * tile_n, full,
                      policy);
      }
    }
  }
};

// Blocks with the same weight rows each load a slice of them for all.
__device__ inline void produce_weights(const ptx::TensorMap& map, const Problem& p,
                                       const Plan& plan, Ring ring, int done) {
  const uint64_t policy = ptx::l2_policy(plan.evict_first);
  const Place me = plan.within_worker();
  const int bytes = plan.tile_n * kSwizzleBytes, slice_bytes = bytes >> plan.log_share_m;
  const uint16_t ranks = (1 | 1 << (1 << plan.log_share_n)) << me.n;
  uint8_t* const slice = ptx::dynamic_shared() + me.m * slice_bytes;

  Feed feed{kWeights, ring, ring, plan.in_flight - done};
  for (int i = 0; i < done; ++i) feed.next.advance();
  plan.schedule.for_each_segment(plan.worker(), [&](Segment segment) {
    const int tile = plan.place_of(segment.tile).n;
    const int row = tile * plan.tile_n + me.m * (plan.tile_n >> 1);
    const W* packed =
        p.w + static_cast<int64_t>(tile) * plan.schedule.steps.value * bytes + me.m * slice_bytes;
#pragma unroll 1
    for (int step = segment.first_step; step < segment.first_step + segment.steps; ++step) {
      if (done > 0) {
        --done;
        continue;
      }
      feed.fill(bytes, [&](int stage, uint64_t* full) {
        uint8_t* const to = slice + stage * plan.stage_bytes;
        const W* const from = packed + static_cast<int64_t>(step) * bytes;
        if (plan.packed && !plan.log_share_m) {
          ptx::load_bulk(to, from, bytes, full, policy);
        } else if (!plan.log_share_m) {
          ptx::load_box(to, map, step * kSwizzleBytes, row, full, policy);
        } else if (plan.packed) {
          ptx::multicast_bulk(to, from, slice_bytes, full, policy, ranks);
        } else {
          ptx::multicast_box(to, map, step * kSwizzleBytes, row, full, policy, ranks);
        }
      });
    }
  });
  if (ring.sharing_blocks > 1) feed.drain();
}

// Likewise for the rows of x. Their block scales come along.
template <typename T>
__device__ inline void produce_x(const ptx::TensorMap& map, const ptx::TensorMap& scale_map,
                                 const Plan& plan, Ring ring) {
  constexpr bool kHasScales = kScaling == Scaling::block;
  constexpr int kBytes = T::kM * (kSwizzleBytes + kHasScales * sizeof(float));
  const uint64_t policy = ptx::l2_policy(/*evict_first=*/false);
  const Place me = plan.within_worker();
  const int slice_row = me.n * (T::kM >> plan.log_share_n), sharers = 1 << plan.log_share_n;
  const uint16_t ranks = ((1 << sharers) - 1) << (me.m * sharers);
  uint8_t* const slice = ptx::dynamic_shared() + plan.x_offset + slice_row * kSwizzleBytes;
  float* const scales = reinterpret_cast<float*>(ptx::dynamic_shared() + plan.scales_offset);
  ptx::wait_for_previous_kernel();  // x is the previous kernel's output.

  Feed feed{kActivations, ring, ring, ring.stages};
  plan.schedule.for_each_segment(plan.worker(), [&](Segment segment) {
    const int row = plan.place_of(segment.tile).m * T::kM, end = segment.first_step + segment.steps;
    const int release_step = max(segment.first_step, end - 1 - plan.release_steps);
#pragma unroll 1
    for (int step = segment.first_step; step < end; ++step) {
      feed.fill(kBytes, [&](int stage, uint64_t* full) {
        uint8_t* const to = slice + stage * plan.stage_bytes;
        if (plan.log_share_n) {
          ptx::multicast_box(to, map, step * kSwizzleBytes, row + slice_row, full, policy, ranks);
        } else {
          ptx::load_box(to, map, step * kSwizzleBytes, row, full, policy);
        }
        if (kHasScales) {
          ptx::load_box(scales + stage * kStageScales<T>, scale_map, row, step, full, policy);
        }
      });
      if (segment.is_last && step == release_step) ptx::release_next_kernel();
    }
  });
}

template <int Count>
__device__ inline Parts hand_in(const float (&sums)[Count], const Plan& plan, Segment segment,
                                int warp, uint64_t* inbox_barriers) {
  const Schedule& schedule = plan.schedule;
  constexpr int kWarpQuads = 32 * Count / 4;
  if (plan.reduction == kInCluster) {
    // The blocks of the cluster take turns to own a warp's sums.
    const int count = schedule.piece_share.value, turn = schedule.piece_share.divide(warp);
    float4* const inboxes = reinterpret_cast<float4*>(ptx::dynamic_shared() + plan.inbox_offset);
    return hand_to_owner(sums, count, warp - turn * count,
                         inboxes + turn * (count - 1) * kWarpQuads, inbox_barriers + turn);
  }
  // Pieces and tiles both only ever rise, so their sum gives each part of each tile its own slot.
  const bool atomic = plan.reduction == kAtomic;
  const int first = schedule.first_piece_of(segment.tile);
  const int64_t slot = segment.tile + (atomic ? 0 : first);
  const int warps = plan.sharing_blocks() * plan.consumer_warps;
  const int rank = plan.member() * plan.consumer_warps + warp;
  const Parts slots{plan.partials + (slot * warps + rank) * kWarpQuads + threadIdx.x % 32,
                    warps * kWarpQuads, schedule.last_piece_of(segment.tile) - first + 1,
                    segment.piece - first, false};
  atomic ? add_to_slot(sums, slots) : write_slot(sums, slots);
  uint32_t* const counter = plan.counters + segment.tile * warps + rank;
  if (!draws_last_ticket(counter, slots.count, plan.resets_counters)) return {};
  return atomic ? Parts{slots.first, 0, 1, -1, false} : slots;
}

template <typename T>
__device__ inline void consume(const Problem& p, const Plan& plan, Ring ring, int warp,
                               uint64_t* inbox_barriers) {
  uint8_t* const shared = ptx::dynamic_shared();
  const Stages stages{shared, shared + plan.x_offset, plan.stage_bytes};
  ptx::wait_for_previous_kernel();
  const float common_scale = kScaling == Scaling::row ? 0 : p.outer_scale(0, 0);

  plan.schedule.for_each_segment(plan.worker(), [&](Segment segment) {
    const Place tile = plan.place_of(segment.tile), corner{tile.m * T::kM, tile.n * plan.tile_n};
    const Place warp_corner = T::at(T::first_row(warp, 0), 0);
    float sums[T::kSums] = {};
    if constexpr (kScaling == Scaling::block) {
      const auto* staged = reinterpret_cast<const float*>(shared + plan.scales_offset);
      multiply_scaled_stages<T>(ring, stages, staged, p, warp, corner.n + warp_corner.n,
                                segment.first_step, segment.first_step + segment.steps, sums);
    } else {
      const auto ones = [](int) { return [](int) { return 1.0f; }; };
      multiply_stages<T, W, X>(ring, stages, warp, segment.steps, ones, sums);
    }

    const Place size{p.m - corner.m, min(plan.tile_n, p.n - corner.n)};
    const bool is_whole = segment.steps == plan.schedule.steps.value;
    if (!is_whole) {
      if (warp_corner.m >= size.m || warp_corner.n >= size.n) return;
      const Parts parts = hand_in(sums, plan, segment, warp, inbox_barriers);
      if (parts.count == 0) return;
      add_in_order(sums, parts);
      if (plan.reduction == kAtomic) clear_slot<T::kSums>(parts);
    }
#pragma unroll
    for (int i = 0; i < T::kSums; ++i) {
      const Place at = T::of_sum(warp, i);
      sums[i] *= kScaling != Scaling::row
                     ? common_scale
                     : p.outer_scale(min(corner.m + at.m, p.m - 1), min(corner.n + at.n, p.n - 1));
    }
    Y* const y = p.y + static_cast<int64_t>(corner.m) * p.n + corner.n;
    store_tile<T, Y>(sums, warp, is_whole, shared + plan.staging_offset, {y, p.n, size});
  });
}

struct Maps {
  ptx::TensorMap w, x, x_scale;
};

template <typename T>
__device__ inline void gemm(const HeadStart& head, const Maps& maps, const Problem& p,
                            const Plan& plan) {
  const int warp = ptx::warp_index();
  if (warp == 0 && ptx::elect_one()) head.run(maps.w);
  const int producer = warp - plan.consumer_warps;
  auto* const barriers = reinterpret_cast<uint64_t*>(ptx::dynamic_shared() + plan.barriers_offset);
  uint64_t* const inbox_barriers = barriers + Ring::kBarriersPerStage * plan.stages;
  const Ring ring{barriers, plan.stages, plan.sharing_blocks()};
  if (ptx::elect_one()) {
    if (producer == kWeights && !plan.packed) ptx::prefetch_map(maps.w);
    if (producer == kActivations) ptx::prefetch_map(maps.x);
    if (producer == kActivations && kScaling == Scaling::block) ptx::prefetch_map(maps.x_scale);
    if (warp > 0) ring.init(warp - 1, blockDim.x / 32 - 1, plan.consumer_warps, head.copies);
    if (producer < 0 && plan.reduction == kInCluster) ptx::mbarrier_init(inbox_barriers + warp, 1);
    ptx::fence_mbarrier_init();
  }
  __syncthreads();
  if (ring.sharing_blocks > 1 || plan.reduction == kInCluster) {
    // Only a warp that reaches into other blocks has to wait until their barriers are ready.
    ptx::cluster_arrive();
    if (producer < 0 || (producer == kWeights ? plan.log_share_m : plan.log_share_n))
      ptx::cluster_wait();
  }

  if (producer >= 0) {
    // A tall tile needs more than an even share of the registers, so the producers give theirs up.
    if constexpr (!T::kTransposed) ptx::shrink_registers<40>();
    if (producer == kWeights && ptx::elect_one())
      produce_weights(maps.w, p, plan, ring, head.copies);
    if (producer == kActivations && ptx::elect_one())
      produce_x<T>(maps.x, maps.x_scale, plan, ring);
  } else {
    if constexpr (!T::kTransposed) ptx::grow_registers<232>();
    consume<T>(p, plan, ring, warp, inbox_barriers);
  }
}

// One build holds every height of tile, so that a new shape compiles nothing.
#define DEFINE_KERNEL(TILE_M, THREADS, BLOCKS)                                       \
  extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) tma_wgmma_m##TILE_M( \
      const __grid_constant__ HeadStart head, const __grid_constant__ Plan plan,     \
      const __grid_constant__ Problem p, const __grid_constant__ Maps maps) {        \
    gemm<Tile<TILE_M>>(head, maps, p, plan);                                         \
  }

DEFINE_KERNEL(16, 320, 2)
DEFINE_KERNEL(32, 320, 2)
DEFINE_KERNEL(64, 320, 1)
DEFINE_KERNEL(128, 384, 1)
DEFINE_KERNEL(256, 384, 1)

// Rewrites the weights as [tile][step][row][128 bytes], swizzled and padded with zeros, so that a
// stage is one contiguous copy. A block packs one stage.
extern "C" __global__ void pack_weights(const W* w, uint4* packed, int n, int k, int tile_n) {
  constexpr int kPieces = kSwizzleBytes / 16;
  const int steps = (k + kSwizzleBytes - 1) / kSwizzleBytes;
  uint4* const stage = packed + static_cast<int64_t>(blockIdx.x) * tile_n * kPieces;
  for (int i = threadIdx.x; i < tile_n * kPieces; i += blockDim.x) {
    const int row = i / kPieces, piece = i % kPieces;
    const int64_t w_row = blockIdx.x / steps * tile_n + row;
    const int column = blockIdx.x % steps * kSwizzleBytes + 16 * piece;
    stage[row * kPieces + swizzled_piece(row, piece)] =
        w_row < n && column < k ? *reinterpret_cast<const uint4*>(w + w_row * k + column) : uint4{};
  }
}
