// A warp-specialised GEMM, but for what its consumers compute: the block's set-up, the roles of its
// warps, and the way from a segment's sums to a finished tile.
#pragma once
#include <epilogue.cuh>
#include <main_loop.cuh>
#include <producers.cuh>
#include <ptx/warp.cuh>
#include <reduction.cuh>

template <int Count>
__device__ inline Parts hand_in(const float (&sums)[Count], const Plan& plan, Segment segment,
                                int warp) {
  const Schedule& schedule = plan.schedule;
  constexpr int kWarpQuads = 32 * Count / 4;
  // Pieces and tiles both only ever rise, so their sum gives each part of each tile its own slot.
  const bool atomic = plan.reduction == kAtomic;
  const int first = schedule.first_piece_of(segment.tile);
  const int64_t slot = segment.tile + (atomic ? 0 : first);
  const int warps = plan.sharing_blocks() * plan.consumer_warps;
  const int rank = plan.member() * plan.consumer_warps + warp;
  const Parts slots{plan.partials + (slot * warps + rank) * kWarpQuads + threadIdx.x % 32,
                    warps * kWarpQuads, schedule.last_piece_of(segment.tile) - first + 1,
                    segment.piece - first};
  uint32_t* const counter = plan.counters + segment.tile * warps + rank;
  // A piece that goes on into a second tile gets there late: the others start with that tile.
  const bool is_late = schedule.start_of(segment.piece) < segment.tile * schedule.steps.value;
  if (Count <= kMostSumsKept && is_late && !atomic &&
      finds_itself_last(counter, slots.count, plan.resets_counters)) {
    return slots;
  }
  atomic ? add_to_slot(sums, slots) : write_slot(sums, slots);
  if (!draws_last_ticket(counter, slots.count, plan.resets_counters)) return {};
  return atomic ? Parts{slots.first, 0, 1, -1} : slots;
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

  // Within the tile.
  __device__ Place corner() const { return T::at(T::first_row(warp, 0), 0); }

  // Within the output.
  __device__ Place corner_of(Segment segment) const {
    const Place tile = plan.place_of(segment.tile);
    return {tile.m * plan.tile_rows, tile.n * plan.tile_n};
  }
  template <typename Element>
  __device__ OutputTile<Element> tile_of(Segment segment, Output<Element> y) const {
    const Place corner = corner_of(segment);
    return {y.values + static_cast<int64_t>(corner.m) * y.n + corner.n,
            y.n,
            {min(plan.tile_rows, y.m - corner.m), min(plan.tile_n, y.n - corner.n)}};
  }
  __device__ bool is_whole(Segment segment) const {
    return segment.steps == plan.schedule.steps.value;
  }

  // Says whether `sums` now hold all steps of the tile, and are this warp's to write.
  __device__ bool gather(float (&sums)[T::kSums], Segment segment, Place size) const {
    if (is_whole(segment)) return true;
    if (corner().m >= size.m || corner().n >= size.n) return false;
    if (plan.reduction == kInCluster) {
      // The blocks of the cluster take turns to own a warp's sums.
      const int count = plan.schedule.piece_share.value;
      const int turn = plan.schedule.piece_share.divide(warp);
      float4* const inbox =
          plan.shared<float4>(plan.inbox_offset) + turn * (count - 1) * 32 * T::kSums / 4;
      return add_at_owner(sums, count, warp - turn * count, inbox, inbox_barriers + warp);
    }
    const Parts parts = hand_in(sums, plan, segment, warp);
    if (parts.count == 0) return false;
    T::kSums <= kMostSumsKept ? add_in_order(sums, parts) : reload_in_order(sums, parts);
    if (plan.reduction == kAtomic) clear_slot<T::kSums>(parts);
    return true;
  }
};

// Named barriers that say that the ring is set up. The epilogue has 1 to 3, and an operation 4
// and 5.
constexpr int kReadyForConsumers = 0, kReadyForWeights = 6, kReadyForX = 7;

// The consumer warps come first in the block, and each calls consume(Consumer<T>). They set up the
// barriers while the producers work out their first copies.
template <typename T, typename Operands, typename Consume>
__device__ inline void run_pipeline(const HeadStart& head, const Plan& plan,
                                    const Operands& operands, Consume consume) {
  const int warp = ptx::warp_index();
  // A tensor map comes from memory too. Asked for later, it would queue behind the weights.
  if (warp == blockDim.x / 32 - 2 && ptx::elect_one()) operands.prefetch_maps();
  if (warp == 0 && ptx::elect_one()) {
    head.run<typename Operands::Element>(operands.weights_at(0, plan).map);
  }
  const int warps = plan.consumer_warps, producer = warp - warps;
  auto* const barriers = plan.shared<uint64_t>(plan.barriers_offset);
  uint64_t* const inbox_barriers = barriers + Ring::kBarriersPerStage * plan.stages;
  const Ring ring{barriers, plan.stages, plan.sharing_blocks()};
  // Only a warp that reaches into other blocks needs to wait for them. But racecheck stalls unless
  // all that stay alive wait at the start, and that costs next to nothing.
  const bool is_in_cluster = ring.sharing_blocks > 1 || plan.reduction == kInCluster;

  if (producer >= 0) {
    if (is_in_cluster) ptx::cluster_arrive();
    // A tall tile needs more than an even share of the registers, so the producers give theirs up.
    if constexpr (!T::kTransposed) ptx::shrink_registers<40>();
    if (producer == kWeights) {
      produce_weights(operands, plan, ring, head.copies, [&] {
        ptx::named_barrier<kReadyForWeights>(32 * warps + 32);
        head.let_x_in();
        if (is_in_cluster) ptx::cluster_wait();
      });
    } else if (producer == kActivations) {
      produce_x(operands, plan, ring, [&] {
        ptx::named_barrier<kReadyForX>(32 * warps + 32);
        if (is_in_cluster) ptx::cluster_wait();
      });
    }
  } else {
    if (warp > 0 && ptx::elect_one()) {
      ring.init(warp - 1, warps - 1, warps, head.copies);
      if (plan.reduction == kInCluster) {
        ptx::mbarrier_init(inbox_barriers + warp, 1);
        if (warp == 1) ptx::mbarrier_init(inbox_barriers, 1);
      }
      ptx::fence_mbarrier_init();
    }
    __syncwarp();
    if (is_in_cluster) ptx::cluster_arrive();
    ptx::pass_barrier<kReadyForWeights>(32 * warps + 32);
    ptx::pass_barrier<kReadyForX>(32 * warps + 32);
    ptx::named_barrier<kReadyForConsumers>(32 * warps);
    if constexpr (!T::kTransposed) ptx::grow_registers<232>();
    if (is_in_cluster) ptx::cluster_wait();
    consume(Consumer<T>{plan, ring, warp, inbox_barriers});
  }
}
