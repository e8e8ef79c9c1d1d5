// The two threads that fill a GEMM's ring: one with weights, one with x. In a chained launch the
// first does not wait for the previous kernel, so memory stays busy while that kernel drains.
//
// An operation describes its operands with a struct that has
//   Element                   the type of the weights
//   weights_at(step, plan)    the Source of that step's weights
//   x_at(step, plan)          likewise, of x
//   weights_top(tile_m)       the first row of the weights for that row of tiles, in a batch
//   companion_bytes(), load_companion(plan, stage, row, step, barrier)
//                             what else arrives with each stage of x, such as its scales
//   prefetch_maps()           for all tensor maps of the first step
#pragma once
#include <plan.cuh>
#include <ptx/bulk_copy.cuh>
#include <ptx/cache.cuh>
#include <ptx/dependent_launch.cuh>
#include <ptx/warp.cuh>
#include <ring.cuh>
#include <swizzle.cuh>
#include <type_traits>

template <typename Element>
constexpr int kStepElements = kSwizzleBytes / sizeof(Element);

struct Source {
  const ptx::TensorMap& map;
  int column;
};

// Compiles `run` once for each value, so that its loops need not ask again. A producer is a single
// thread, whose every branch and instruction adds to the time of a step.
template <typename Run>
__device__ inline void with_constant(bool value, Run run) {
  value ? run(std::true_type{}) : run(std::false_type{});
}

// The first copies of a block, where x is one tile high. Working out a segment and setting up the
// whole ring takes a few hundred instructions, in which memory would idle.
struct HeadStart {
  const uint8_t* packed;  // Or null.
  int copies;             // None, where this does not apply.
  int tile_n, stage_bytes, barriers_offset, evict_first;
  int piece_steps;
  Divisor piece_share, steps;

  template <typename Element>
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
        const int column = (step - tile * steps.value) * kStepElements<Element>;
        ptx::load_box(to, map, column, tile * tile_n, full, policy);
      }
    }
  }

  // The copy engine works in order, and no stage is used before its x has come. So further weights
  // hold back a moment, which these copies bridge, and x's first copies get ahead of them.
  __device__ void let_x_in() const { ptx::pause(2 * copies * tile_n); }
};

// A producer's whole warp calls this. It finds its first segment while others set up the ring, and
// waits for them in meet(). One lane then calls fill(segment, place) for each segment.
template <typename Meet, typename Fill>
__device__ inline void produce(const Plan& plan, Meet meet, Fill fill) {
  Segment segment = plan.schedule.first_segment(plan.worker());
  Place place = plan.place_of(segment.tile);
  meet();
  if (!ptx::elect_one()) return;
#pragma unroll 1
  while (true) {
    fill(segment, place);
    if (segment.is_last) return;
    segment = plan.schedule.after(segment);
    place = plan.place_of(segment.tile);
  }
}

// Blocks with the same weight rows each load a slice of them for all.
template <typename Operands, typename Meet>
__device__ inline void produce_weights(const Operands& operands, const Plan& plan, Ring ring,
                                       int done, Meet meet) {
  const uint64_t policy = ptx::l2_policy(plan.evict_first);
  const Place me = plan.within_worker();
  const int bytes = plan.tile_n * kSwizzleBytes, slice_bytes = bytes >> plan.log_share_m;
  const uint16_t ranks = (1 | 1 << (1 << plan.log_share_n)) << me.n;
  uint8_t* const slice = ptx::dynamic_shared() + me.m * slice_bytes;

  Feed<kWeights> feed(ring, plan.weights_lead, done);
  produce(plan, meet, [&](Segment segment, Place place) {
    const int row =
        operands.weights_top(place.m) + place.n * plan.tile_n + me.m * (plan.tile_n >> 1);
    const int64_t start =
        static_cast<int64_t>(place.n) * plan.weight_steps * bytes + me.m * slice_bytes;
    const int skipped = min(done, segment.steps), first = segment.first_step + skipped;
    const int end = segment.first_step + segment.steps;
    const int packed_end = plan.packed ? max(first, min(end, plan.weight_steps)) : first;
    done -= skipped;
    with_constant(plan.log_share_m > 0, [&](auto shares) {
      feed.fill(first, packed_end, bytes, [&](int step, int stage, uint64_t* full) {
        uint8_t* const to = slice + stage * plan.stage_bytes;
        const uint8_t* const from = plan.packed + start + static_cast<int64_t>(step) * bytes;
        shares.value ? ptx::multicast_bulk(to, from, slice_bytes, full, policy, ranks)
                     : ptx::load_bulk(to, from, bytes, full, policy);
      });
      feed.fill(packed_end, end, bytes, [&](int step, int stage, uint64_t* full) {
        uint8_t* const to = slice + stage * plan.stage_bytes;
        const Source from = operands.weights_at(step, plan);
        shares.value ? ptx::multicast_box(to, from.map, from.column, row, full, policy, ranks)
                     : ptx::load_box(to, from.map, from.column, row, full, policy);
      });
    });
    if (segment.is_last && ring.sharing_blocks > 1) feed.drain();
  });
}

// Likewise for the rows of x.
template <typename Operands, typename Meet>
__device__ inline void produce_x(const Operands& operands, const Plan& plan, Ring ring, Meet meet) {
  const int bytes = plan.tile_rows * kSwizzleBytes + operands.companion_bytes();
  const uint64_t policy = ptx::l2_policy(/*evict_first=*/false);
  const Place me = plan.within_worker();
  const int slice_row = me.n * (plan.tile_rows >> plan.log_share_n),
            sharers = 1 << plan.log_share_n;
  const uint16_t ranks = ((1 << sharers) - 1) << (me.m * sharers);
  uint8_t* const slice = ptx::dynamic_shared() + plan.x_offset + slice_row * kSwizzleBytes;

  Feed<kActivations> feed(ring, plan.x_lead, 0);
  const auto meet_and_wait = [&] {
    meet();
    ptx::wait_for_previous_kernel();  // x is the previous kernel's output.
  };
  produce(plan, meet_and_wait, [&](Segment segment, Place place) {
    const int row = place.m * plan.tile_rows, end = segment.first_step + segment.steps;
    const int release_step =
        segment.is_last ? max(segment.first_step, end - 1 - plan.release_steps) : end;
    with_constant(sharers > 1, [&](auto shares) {
      feed.fill(segment.first_step, end, bytes, [&](int step, int stage, uint64_t* full) {
        uint8_t* const to = slice + stage * plan.stage_bytes;
        const Source from = operands.x_at(step, plan);
        shares.value
            ? ptx::multicast_box(to, from.map, from.column, row + slice_row, full, policy, ranks)
            : ptx::load_box(to, from.map, from.column, row, full, policy);
        operands.load_companion(plan, stage, row, step, full);
        if (step == release_step) ptx::release_next_kernel();
      });
    });
  });
}

// Rewrites the weights as [tile][step][row][128 bytes], swizzled and padded with zeros, so that a
// stage is one contiguous copy. A block packs one stage. piece_at(row, byte) reads 16 bytes.
template <typename Read>
__device__ inline void pack_stage(uint4* packed, int n, int row_bytes, int tile_n, Read piece_at) {
  constexpr int kPieces = kSwizzleBytes / 16;
  const int steps = (row_bytes + kSwizzleBytes - 1) / kSwizzleBytes;
  uint4* const stage = packed + static_cast<int64_t>(blockIdx.x) * tile_n * kPieces;
  for (int i = threadIdx.x; i < tile_n * kPieces; i += blockDim.x) {
    const int row = i / kPieces, piece = i % kPieces;
    const int64_t w_row = blockIdx.x / steps * tile_n + row;
    const int byte = blockIdx.x % steps * kSwizzleBytes + 16 * piece;
    stage[row * kPieces + swizzled_piece(row, piece)] =
        w_row < n && byte < row_bytes ? piece_at(w_row, byte) : uint4{};
  }
}
