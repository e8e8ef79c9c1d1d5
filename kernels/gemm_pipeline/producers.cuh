// The two threads that fill the ring through TMA: one with the weights, and one with x. In a
// chained launch the first need not wait for the previous kernel, so memory stays busy while that
// drains.
#pragma once
#include <gemm_pipeline/config.cuh>
#include <gemm_pipeline/operands.cuh>
#include <gemm_pipeline/ring.cuh>
#include <ptx/bulk_copy.cuh>
#include <ptx/cache.cuh>
#include <ptx/dependent_launch.cuh>
#include <ptx/warp.cuh>
#include <timeline.cuh>
#include <type_traits>

namespace gemm_pipeline {

// Compiles `run` once for true and once for false, so that its loops hold no such branch. A
// producer is a single thread, so each of its instructions adds to the time of a step.
template <typename Run>
__device__ inline void specialise(bool value, Run run) {
  value ? run(std::true_type{}) : run(std::false_type{});
}

// Issues a block's first loads of weights at once, where x is one tile high. Working out a segment
// and setting up the whole ring takes a few hundred instructions, during which memory would idle.
struct HeadStart {
  const uint8_t* packed;  // Or null.
  // The number of stages to load. Zero where the schedule allows no head start.
  int copies;
  int packed_rows, tile_n, stage_bytes, barriers_offset, evict_first;
  int piece_steps;
  Divisor piece_share, steps;

  template <typename Operands>
  __device__ void run(const Operands& operands, TmaSource unpacked) const {
    const int at = piece_share.divide(blockIdx.x * piece_steps),
              bytes = tile_n * Operands::kRowBytes;
    const uint64_t policy = ptx::l2_policy(evict_first);
    Ring ring{reinterpret_cast<uint64_t*>(ptx::dynamic_shared() + barriers_offset)};
#pragma unroll 1
    for (; ring.stage < copies; ++ring.stage) {
      uint8_t* const to = ptx::dynamic_shared() + ring.stage * stage_bytes;
      uint64_t* const full = ring.full(kWeights);
      ptx::mbarrier_init(full, 1);
      ptx::fence_mbarrier_init();
      ptx::mbarrier_arrive_expecting(full, bytes);
      const int tile = steps.divide(at + ring.stage), step = at + ring.stage - tile * steps.value;
      const TileWeights w = operands.locate({packed, packed_rows, tile * tile_n});
      if (packed) {
        w.for_each_run<Operands>(step, bytes, [&](int at, const uint8_t* from, int size) {
          ptx::load_bulk(to + at, from, size, full, policy);
        });
      } else {
        const int column = step * kStepElements<typename Operands::Element>;
        ptx::load_box(to, w.or_else(unpacked).map, column, w.first_row, full, policy);
      }
    }
  }

  // TMA serves its requests in order, and no stage can be used before its x has arrived. So the
  // further weights wait a moment, which the head start covers, and x's first loads get ahead of
  // them.
  __device__ void let_x_in() const { ptx::pause(2 * copies * tile_n); }
};

// A producer's whole warp calls this. It finds its first segment while the consumers set up the
// ring, and waits for them in sync(segment, place). One lane then calls fill(segment, place) for
// each segment.
template <typename Sync, typename Fill>
__device__ inline void produce(const KernelConfig& config, timeline::Track& track, Sync sync,
                               Fill fill) {
  track.mark("set-up");
  Segment segment = config.schedule.first_segment(config.worker());
  Coord place = config.coord_of(segment.tile);
  sync(segment, place);
  if (!ptx::elect_one()) return;
#pragma unroll 1
  while (true) {
    track.mark("load");
    fill(segment, place);
    if (segment.is_last) return;
    segment = config.schedule.after(segment);
    place = config.coord_of(segment.tile);
  }
}

template <typename Operands>
__device__ inline TileWeights weights_of(const Operands& operands, const KernelConfig& config,
                                         Coord place) {
  return operands.locate({config.packed, config.packed_rows, place.n * config.tile_n});
}

// Waits for the previous kernel, which may be writing the weights. Meanwhile each lane brings one
// of the first stages into L2, where it sees any such write.
template <typename Operands>
__device__ inline void prefetch_and_wait(const KernelConfig& config, Segment segment,
                                         TileWeights w) {
  const int lane = threadIdx.x % 32;
  if (lane < min(config.prefetched_steps, segment.steps)) {
    w.for_each_run<Operands>(segment.first_step + lane, config.tile_n * Operands::kRowBytes,
                             [&](int, const uint8_t* from, int size) {
                               ptx::prefetch_l2(from, size, ptx::l2_policy(config.evict_first));
                             });
  }
  __syncwarp();
  ptx::wait_for_previous_kernel();
}

// Loads the weights. Blocks that need the same rows each multicast a slice of them to all.
template <typename T, typename Operands, typename Sync>
__device__ inline void produce_weights(const Operands& operands, const KernelConfig& config,
                                       Ring ring, int done, Sync sync) {
  timeline::Track track("weights producer");
  const uint64_t policy = ptx::l2_policy(config.evict_first);
  const Coord me = config.within_worker();
  const int bytes = config.tile_n * Operands::kRowBytes, slice_bytes = bytes >> config.log_share_m;
  const uint16_t ranks = (1 | 1 << (1 << config.log_share_n)) << me.n;
  uint8_t* const slice = ptx::dynamic_shared() + me.m * slice_bytes;

  const int stage_bytes = ptx::held(config.layout.stage_bytes);
  Feed<kWeights, T::kIsLow> feed(ring.held(), config.weights_lead, done);
  const auto sync_and_wait = [&](Segment segment, Coord place) {
    sync();
    if (config.early_weights) return;
    prefetch_and_wait<Operands>(config, segment, weights_of(operands, config, place));
  };
  produce(config, track, sync_and_wait, [&](Segment segment, Coord place) {
    const TileWeights w = weights_of(operands, config, place);
    Rows rows = operands.weights_top(place.m);
    rows.first += w.first_row + me.m * (config.tile_n >> 1);
    const int skipped = min(done, segment.steps), first = segment.first_step + skipped;
    const int end = segment.first_step + segment.steps;
    const int packed_end = config.packed ? max(first, min(end, config.weight_steps)) : first;
    done -= skipped;
    specialise(config.log_share_m > 0, [&](auto shares) {
      feed.fill(first, packed_end, bytes, [&](int step, int stage, uint64_t* full) {
        uint8_t* const to = slice + stage * stage_bytes;
        if constexpr (shares.value) {
          const uint8_t* const mine =
              Operands::kHasHalves && me.m ? w.second_half : w.packed + me.m * slice_bytes;
          ptx::multicast_bulk(to, mine + w.packed_offset<Operands>(step), slice_bytes, full, policy,
                              ranks);
        } else {
          w.for_each_run<Operands>(step, bytes, [&](int at, const uint8_t* from, int size) {
            ptx::load_bulk(to + at, from, size, full, policy);
          });
        }
      });
      feed.fill(packed_end, end, bytes, [&](int step, int stage, uint64_t* full) {
        uint8_t* const to = slice + stage * stage_bytes;
        load_rows<Operands::kWeightsOrder, decltype(shares)::value, T::kIsLow ? 128 : T::kN>(
            to, w.or_else(operands.weights_at(step, config)), rows,
            (T::kIsLow ? config.tile_n : T::kN) >> shares.value, full, policy, ranks);
      });
    });
    if (segment.is_last && ring.sharing_blocks > 1) track.mark("drain"), feed.drain();
  });
}

// Loads x, and the operation's extra bytes. Blocks that need the same rows each multicast a slice.
template <typename T, typename Operands, typename Sync>
__device__ inline void produce_x(const Operands& operands, const KernelConfig& config, Ring ring,
                                 Sync sync) {
  timeline::Track track("x producer");
  const int bytes = Operands::kXBoxes * config.tile_rows * kSwizzleBytes + operands.extra_bytes();
  const uint64_t policy = ptx::l2_policy(/*evict_first=*/false);
  const Coord me = config.within_worker();
  const int slice_row = me.n * (config.tile_rows >> config.log_share_n),
            sharers = 1 << config.log_share_n;
  const uint16_t ranks = ((1 << sharers) - 1) << (me.m * sharers);
  uint8_t* const slice = ptx::dynamic_shared() + config.layout.x_offset + slice_row * kSwizzleBytes;

  const int stage_bytes = ptx::held(config.layout.stage_bytes);
  Feed<kActivations, T::kIsLow> feed(ring.held(), config.x_lead, 0);
  const auto sync_and_wait = [&](Segment, Coord) {
    sync();
    track.mark("previous kernel");
    ptx::wait_for_previous_kernel();  // x is the previous kernel's output.
  };
  produce(config, track, sync_and_wait, [&](Segment segment, Coord place) {
    const Rows top = operands.x_top(place.m, config);
    const int end = segment.first_step + segment.steps;
    const int release_step =
        segment.is_last ? max(segment.first_step, end - 1 - config.release_steps) : end;
    specialise(sharers > 1, [&](auto shares) {
      feed.fill(segment.first_step, end, bytes, [&](int step, int stage, uint64_t* full) {
        uint8_t* const to = slice + stage * stage_bytes;
#pragma unroll
        for (int box = 0; box < Operands::kXBoxes; ++box) {
          load_rows<Operands::kXOrder, decltype(shares)::value, T::kM>(
              to + box * Operands::kXBoxBytes,
              operands.x_at(Operands::kXBoxes * step + box, config),
              {top.matrix, top.first + (shares.value ? slice_row : 0)},
              shares.value ? T::kM >> config.log_share_n : T::kM, full, policy, ranks);
        }
        operands.load_extra(config, stage, top.first, step, full);
        if (step == release_step) ptx::release_next_kernel();
      });
    });
  });
}

}  // namespace gemm_pipeline
