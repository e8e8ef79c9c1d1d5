// The warp-specialised Hopper GEMM: its one entry point and its one consumer loop. The tile
// (tile.cuh) and the scheduler (schedule.cuh) are the same for all. An operation supplies the rest:
//
//   struct Arguments;  // Any struct, with a function output_of(arguments) that gives the Output.
//   struct Maps;       // Its tensor maps.
//   template <typename T>
//   struct Gemm {
//     using Tile = T;
//     using Operands = ...;  // See operands.cuh.
//     using MainLoop = ...;  // See main_loop.cuh.
//     using Epilogue = ...;  // See epilogue.cuh.
//   };
//
// instances.py then appends a GEMM_PIPELINE_KERNEL for each tile that the build needs.
#pragma once
#include <gemm_pipeline/epilogue.cuh>
#include <gemm_pipeline/main_loop.cuh>
#include <gemm_pipeline/pack.cuh>
#include <gemm_pipeline/producers.cuh>
#include <gemm_pipeline/store.cuh>
#include <ptx/warp.cuh>

namespace gemm_pipeline {

template <typename Gemm, typename T, typename Arguments>
__device__ inline void consume(Consumer<T> me, const Arguments& arguments) {
  using Element = std::remove_pointer_t<decltype(output_of(arguments).values)>;
  using Store = std::conditional_t<Gemm::MainLoop::kOverlapsStores && !T::kTransposed,
                                   DeferredStore<T, Element>, ImmediateStore<T, Element>>;
  const Schedule& schedule = me.config.schedule;
  Segment segment = schedule.first_segment(me.config.worker());
  ptx::wait_for_previous_kernel();
  const typename Gemm::Epilogue epilogue(arguments);
  typename Gemm::MainLoop main_loop(arguments, me, segment);
  Store store{output_of(arguments)};
#pragma unroll 1
  for (;; segment = schedule.after(segment)) {
    const Coord corner = me.corner_of(segment);
    float acc[T::kAccumulators];
    store.start(me, segment);
    main_loop.run(me, segment, acc, store);
    const bool is_finished = me.reduce(acc, segment, store.tile.size);
    if (is_finished) {
      epilogue(acc, [&](int i) {
        const Coord within = T::position_of(me.warp, i);
        return Coord{corner.m + within.m, corner.n + within.n};
      });
    }
    store.finish(me, segment, acc, is_finished);
    if (segment.is_last) return;
  }
}

// The named barriers at which warps learn that the ring is set up. Barriers 1 to 3 are used in
// staging.cuh, and an operation may use 4 and 5.
constexpr int kReadyForConsumers = 0, kReadyForWeights = 6, kReadyForX = 7;

// The consumer warps come first in the block, and the producers after them. The consumers set up
// the mbarriers while the producers work out their first loads.
template <typename Gemm, typename Arguments, typename Maps>
__device__ inline void run(const HeadStart& head, const KernelConfig& config,
                           const Arguments& arguments, const Maps& maps) {
  using T = typename Gemm::Tile;
  using Operands = typename Gemm::Operands;
  const Operands operands(arguments, maps);
  const int warp = ptx::warp_index();
  // A tensor map is read from global memory too. Fetched later, it would queue behind the weights.
  if (warp == blockDim.x / 32 - 2 && ptx::elect_one()) operands.prefetch_maps();
  if (warp == 0 && ptx::elect_one()) {
    head.run<typename Operands::Element>(operands.weights_at(0, config).map);
  }
  const int warps = config.consumer_warps, producer = warp - warps;
  auto* const barriers = config.shared<uint64_t>(config.layout.barriers_offset);
  uint64_t* const inbox_barriers = barriers + Ring::kBarriersPerStage * config.stages;
  const Ring ring{barriers, config.stages, config.sharing_blocks()};
  // Only warps that access other blocks need the cluster barrier. But racecheck stalls unless all
  // warps that stay alive wait at it at the start, and that costs next to nothing.
  const bool is_in_cluster = ring.sharing_blocks > 1 || config.reduction == kInCluster;

  if (producer >= 0) {
    if (is_in_cluster) ptx::cluster_arrive();
    // A tall tile needs more than an even share of the registers, so the producers give theirs up.
    if constexpr (!T::kTransposed) ptx::shrink_registers<40>();
    if (producer == kWeights) {
      produce_weights(operands, config, ring, head.copies, [&] {
        ptx::named_barrier<kReadyForWeights>(32 * warps + 32);
        head.let_x_in();
        if (is_in_cluster) ptx::cluster_wait();
      });
    } else if (producer == kActivations) {
      produce_x(operands, config, ring, [&] {
        ptx::named_barrier<kReadyForX>(32 * warps + 32);
        if (is_in_cluster) ptx::cluster_wait();
      });
    }
  } else {
    if (warp > 0 && ptx::elect_one()) {
      ring.init(warp - 1, warps - 1, warps, head.copies);
      if (config.reduction == kInCluster) {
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
    consume<Gemm>(Consumer<T>{config, ring, warp, inbox_barriers}, arguments);
  }
}

}  // namespace gemm_pipeline

#define GEMM_PIPELINE_KERNEL(NAME, THREADS, BLOCKS, TILE_M, TILE_N)                               \
  extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)                                   \
      NAME(const __grid_constant__ gemm_pipeline::HeadStart head,                                 \
           const __grid_constant__ gemm_pipeline::KernelConfig config,                            \
           const __grid_constant__ Arguments arguments, const __grid_constant__ Maps maps) {      \
    gemm_pipeline::run<Gemm<gemm_pipeline::Tile<TILE_M, TILE_N>>>(head, config, arguments, maps); \
  }
