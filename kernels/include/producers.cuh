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
//   prefetch_x_maps()         for the tensor maps of x and its companion
#pragma once
#include <plan.cuh>
#include <ptx/bulk_copy.cuh>
#include <ptx/cache.cuh>
#include <ptx/dependent_launch.cuh>
#include <ring.cuh>
#include <swizzle.cuh>

template <typename Element>
constexpr int kStepElements = kSwizzleBytes / sizeof(Element);

struct Source {
  const ptx::TensorMap& map;
  int column;
  bool is_tail = false;  // A tail is never packed.
};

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
};

// Blocks with the same weight rows each load a slice of them for all.
template <typename Operands>
__device__ inline void produce_weights(const Operands& operands, const Plan& plan, Ring ring,
                                       int done) {
  const uint64_t policy = ptx::l2_policy(plan.evict_first);
  const Place me = plan.within_worker();
  const int bytes = plan.tile_n * kSwizzleBytes, slice_bytes = bytes >> plan.log_share_m;
  const uint16_t ranks = (1 | 1 << (1 << plan.log_share_n)) << me.n;
  uint8_t* const slice = ptx::dynamic_shared() + me.m * slice_bytes;

  Feed feed{kWeights, ring, ring, plan.in_flight - done};
  for (int i = 0; i < done; ++i) feed.next.advance();
  plan.schedule.for_each_segment(plan.worker(), [&](Segment segment) {
    const Place place = plan.place_of(segment.tile);
    const int tile = place.n;
    const int row = operands.weights_top(place.m) + tile * plan.tile_n + me.m * (plan.tile_n >> 1);
    const int64_t start =
        static_cast<int64_t>(tile) * plan.weight_steps * bytes + me.m * slice_bytes;
#pragma unroll 1
    for (int step = segment.first_step; step < segment.first_step + segment.steps; ++step) {
      if (done > 0) {
        --done;
        continue;
      }
      feed.fill(bytes, [&](int stage, uint64_t* full) {
        uint8_t* const to = slice + stage * plan.stage_bytes;
        const Source source = operands.weights_at(step, plan);
        const bool packed = plan.packed && !source.is_tail;
        const int64_t from = start + static_cast<int64_t>(step) * bytes;
        if (packed && !plan.log_share_m) {
          ptx::load_bulk(to, plan.packed + from, bytes, full, policy);
        } else if (!plan.log_share_m) {
          ptx::load_box(to, source.map, source.column, row, full, policy);
        } else if (packed) {
          ptx::multicast_bulk(to, plan.packed + from, slice_bytes, full, policy, ranks);
        } else {
          ptx::multicast_box(to, source.map, source.column, row, full, policy, ranks);
        }
      });
    }
  });
  if (ring.sharing_blocks > 1) feed.drain();
}

// Likewise for the rows of x.
template <typename T, typename Operands>
__device__ inline void produce_x(const Operands& operands, const Plan& plan, Ring ring) {
  const int bytes = T::kM * kSwizzleBytes + operands.companion_bytes();
  const uint64_t policy = ptx::l2_policy(/*evict_first=*/false);
  const Place me = plan.within_worker();
  const int slice_row = me.n * (T::kM >> plan.log_share_n), sharers = 1 << plan.log_share_n;
  const uint16_t ranks = ((1 << sharers) - 1) << (me.m * sharers);
  uint8_t* const slice = ptx::dynamic_shared() + plan.x_offset + slice_row * kSwizzleBytes;
  ptx::wait_for_previous_kernel();  // x is the previous kernel's output.

  Feed feed{kActivations, ring, ring, ring.stages};
  plan.schedule.for_each_segment(plan.worker(), [&](Segment segment) {
    const int row = plan.place_of(segment.tile).m * T::kM, end = segment.first_step + segment.steps;
    const int release_step = max(segment.first_step, end - 1 - plan.release_steps);
#pragma unroll 1
    for (int step = segment.first_step; step < end; ++step) {
      feed.fill(bytes, [&](int stage, uint64_t* full) {
        uint8_t* const to = slice + stage * plan.stage_bytes;
        const Source source = operands.x_at(step, plan);
        if (plan.log_share_n) {
          ptx::multicast_box(to, source.map, source.column, row + slice_row, full, policy, ranks);
        } else {
          ptx::load_box(to, source.map, source.column, row, full, policy);
        }
        operands.load_companion(plan, stage, row, step, full);
      });
      if (segment.is_last && step == release_step) ptx::release_next_kernel();
    }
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
