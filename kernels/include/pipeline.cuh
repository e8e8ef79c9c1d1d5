// A warp-specialised GEMM, but for what its consumers compute: the block's set-up, the roles of its
// warps, and the way from a segment's sums to a finished tile.
#pragma once
#include <main_loop.cuh>
#include <producers.cuh>
#include <ptx/warp.cuh>
#include <reduction.cuh>

template <int Count>
__device__ inline Parts hand_in(const float (&sums)[Count], const Plan& plan, Segment segment,
                                int warp, uint64_t* inbox_barriers) {
  const Schedule& schedule = plan.schedule;
  constexpr int kWarpQuads = 32 * Count / 4;
  if (plan.reduction == kInCluster) {
    // The blocks of the cluster take turns to own a warp's sums.
    const int count = schedule.piece_share.value, turn = schedule.piece_share.divide(warp);
    float4* const inboxes = plan.shared<float4>(plan.inbox_offset);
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
  uint32_t* const counter = plan.counters + segment.tile * warps + rank;
  // A piece that goes on into a second tile gets there late: the others start with that tile.
  const bool is_late = schedule.start_of(segment.piece) < segment.tile * schedule.steps.value;
  if (is_late && !atomic && finds_itself_last(counter, slots.count, plan.resets_counters)) {
    return slots;
  }
  atomic ? add_to_slot(sums, slots) : write_slot(sums, slots);
  if (!draws_last_ticket(counter, slots.count, plan.resets_counters)) return {};
  return atomic ? Parts{slots.first, 0, 1, -1, false} : slots;
}

// One consumer warp.
template <typename T>
struct Consumer {
  const Plan& plan;
  Ring ring;
  int warp;
  uint64_t* inbox_barriers;

  __device__ Stages stages() const {
    return {plan.shared<uint8_t>(0), plan.shared<uint8_t>(plan.x_offset), plan.stage_bytes};
  }
  __device__ uint8_t* staging() const { return plan.shared<uint8_t>(plan.staging_offset); }

  // With the wait after the loop instead, ptxas leaves the registers of grow_registers unused.
  template <typename Visit>
  __device__ void for_each_segment(Visit visit) const {
    if constexpr (T::kBulkStores == 0) return plan.schedule.for_each_segment(plan.worker(), visit);
    plan.schedule.for_each_segment(plan.worker(), [&](Segment segment) {
      visit(segment);
      if (segment.is_last) ptx::wait_until_stores_have_read();
    });
  }

  // Within the tile.
  __device__ Place corner() const { return T::at(T::first_row(warp, 0), 0); }

  // Within the output.
  __device__ Place corner_of(Segment segment) const {
    const Place tile = plan.place_of(segment.tile);
    return {tile.m * T::kM, tile.n * plan.tile_n};
  }
  __device__ bool is_whole(Segment segment) const {
    return segment.steps == plan.schedule.steps.value;
  }

  // Says whether `sums` now hold all steps of the tile, and are this warp's to write.
  __device__ bool gather(float (&sums)[T::kSums], Segment segment, Place size) const {
    if (is_whole(segment)) return true;
    if (corner().m >= size.m || corner().n >= size.n) return false;
    const Parts parts = hand_in(sums, plan, segment, warp, inbox_barriers);
    if (parts.count == 0) return false;
    add_in_order(sums, parts);
    if (plan.reduction == kAtomic) clear_slot<T::kSums>(parts);
    return true;
  }
};

// The consumer warps come first in the block, and each calls consume(Consumer<T>).
template <typename T, typename Operands, typename Consume>
__device__ inline void run_pipeline(const HeadStart& head, const Plan& plan,
                                    const Operands& operands, Consume consume) {
  const int warp = ptx::warp_index();
  if (warp == 0 && ptx::elect_one()) {
    head.run<typename Operands::Element>(operands.weights_at(0, plan).map);
  }
  const int producer = warp - plan.consumer_warps;
  auto* const barriers = plan.shared<uint64_t>(plan.barriers_offset);
  uint64_t* const inbox_barriers = barriers + Ring::kBarriersPerStage * plan.stages;
  const Ring ring{barriers, plan.stages, plan.sharing_blocks()};
  if (ptx::elect_one()) {
    if (producer == kWeights && !plan.packed) ptx::prefetch_map(operands.weights_at(0, plan).map);
    if (producer == kActivations) operands.prefetch_x_maps();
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
      produce_weights(operands, plan, ring, head.copies);
    if (producer == kActivations && ptx::elect_one()) produce_x<T>(operands, plan, ring);
  } else {
    if constexpr (!T::kTransposed) ptx::grow_registers<232>();
    consume(Consumer<T>{plan, ring, warp, inbox_barriers});
  }
}
