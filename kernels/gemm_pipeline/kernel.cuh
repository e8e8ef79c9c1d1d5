// The warp-specialised Hopper GEMM: its one entry point and its one consumer loop. The tile
// (tile.cuh) and the scheduler (schedule.cuh) are the same for all. An operation supplies the rest:
//
//   struct Arguments;  // Any struct, with a function output_of(arguments) that gives the Output.
//   struct Maps;       // Its tensor maps. `y` is the output's, for TmaStore.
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
#include <gemm_pipeline/quantising_store.cuh>
#include <gemm_pipeline/store.cuh>
#include <ptx/warp.cuh>
#include <timeline.cuh>

namespace gemm_pipeline {

// The reduction moves sums four at a time, which fixes each one's register bank: that of the
// partial sum that a promoting loop adds to it. Reduced in this order, they get the other bank.
template <int Count>
__device__ inline void swap_neighbours(float (&acc)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; i += 2) {
    const float even = acc[i];
    acc[i] = acc[i + 1], acc[i + 1] = even;
  }
}

// Runs a wide tile's main loop with the narrowest wgmma that covers its rows of x. That width is
// part of the instruction, so the loop is compiled once for each, and the rest of the kernel once.
template <int Rows, typename T, typename MainLoop, typename Store>
__device__ __forceinline__ void run_narrowest(MainLoop& main_loop, Consumer<T>& me, Segment segment,
                                              float (&acc)[T::kAccumulators], Store& store) {
  if constexpr (Rows < T::kM) {
    if (me.config.tile_rows > Rows) {
      return run_narrowest<Rows + 8>(main_loop, me, segment, acc, store);
    }
  }
  using Narrow = typename T::template WithRows<Rows>;
  Consumer<Narrow> narrow{me.config, me.ring, me.warp, me.inbox_barriers};
  float sums[Narrow::kAccumulators];
  main_loop.run(narrow, segment, sums, store);
  me.ring = narrow.ring;
#pragma unroll
  for (int i = 0; i < T::kAccumulators; ++i) {
    const int slab = i / T::kSlabAccumulators, at = i % T::kSlabAccumulators;
    acc[i] = at < Narrow::kSlabAccumulators ? sums[slab * Narrow::kSlabAccumulators + at] : 0;
  }
}

// With `TmaBytes` above zero, TMA stores any output that suits it, through so many bytes a warp.
template <typename Gemm, int TmaBytes, typename T, typename Arguments, typename Maps>
__device__ __forceinline__ void consume(Consumer<T> me, const Arguments& arguments,
                                        const Maps& maps, timeline::Track& track) {
  using Y = decltype(output_of(arguments));
  constexpr bool kDefers = Gemm::MainLoop::kOverlapsStores && !T::kTransposed && !T::kPingPong;
  using Direct = std::conditional_t<kDefers, DeferredStore<T, Y>, ImmediateStore<T, Y>>;
  using Plain = std::conditional_t<TmaBytes && kSuitsTma<Y>, TmaStore<T, Y, TmaBytes>, Direct>;
  using Store = std::conditional_t<kIsQuantised<Y>, QuantisingStore<T, Y>, Plain>;
  const Schedule& schedule = me.config.schedule;
  Segment segment = schedule.first_segment(me.config.worker());
  track.mark("previous kernel");
  ptx::wait_for_previous_kernel();
  const typename Gemm::Epilogue epilogue(arguments);
  typename Gemm::MainLoop main_loop(arguments, me, segment);
  Store store{output_of(arguments), maps.y};
  bool is_mine = me.warp < 4;  // In ping-pong, whether it is this warpgroup's turn.
#pragma unroll 1
  for (;; segment = schedule.after(segment), is_mine = false) {
    if constexpr (T::kPingPong) {
      track.mark("turn");
      if (!is_mine && !take_turn_after(me, segment)) break;
    }
    const Coord corner = me.corner_of(segment, store.y);
    float acc[T::kAccumulators];
    store.start(me, segment);
    const auto positions = [&] {
      return Positions<T>{corner, me.warp, me.matrix_of(segment, store.y)};
    };
    const EpilogueOfTile<T, typename Gemm::Epilogue> tile_epilogue(epilogue, positions());
    if constexpr (timeline::kIsOn) {
      track.mark("first stage");
      me.ring.wait_until_full(kActivations), me.ring.wait_until_full(kWeights);
    }
    track.mark("main loop");
    if constexpr (T::kIsWide) {
      run_narrowest<T::kFewestRows>(main_loop, me, segment, acc, store);
    } else {
      main_loop.run(me, segment, acc, store);
    }
    track.mark("reduce");
    if constexpr (!Gemm::MainLoop::kOverlapsStores) swap_neighbours(acc);
    const bool is_finished = me.reduce(acc, segment, store.tile.size);
    if constexpr (!Gemm::MainLoop::kOverlapsStores) swap_neighbours(acc);
    track.mark("epilogue");
    if (is_finished) tile_epilogue.run(acc, epilogue, positions());
    track.mark("store");
    store.finish(me, segment, acc, is_finished);
    if (segment.is_last) break;
  }
  store.drain();
}

// The named barriers at which warps learn that the ring is set up. Barriers 1 to 3 are used in
// staging.cuh, 8 and 9 in ping_pong.cuh, and an operation may use 4 and 5.
constexpr int kReadyForConsumers = 0, kReadyForWeights = 6, kReadyForX = 7;

// The consumer warps come first in the block, and the producers after them. The consumers set up
// the mbarriers while the producers work out their first loads.
template <typename Gemm, int TmaBytes, typename Arguments, typename Maps>
__device__ __forceinline__ void run(const HeadStart& head, const KernelConfig& config,
                                    const Arguments& arguments, const Maps& maps) {
  using T = typename Gemm::Tile;
  using Operands = typename Gemm::Operands;
  const Operands operands(arguments, maps);
  const int warp = ptx::warp_index();
  // A tensor map is read from global memory too. Fetched later, it would queue behind the weights.
  if (warp == blockDim.x / 32 - 2 && ptx::elect_one()) operands.prefetch_maps();
  constexpr bool kStoresByTma = TmaBytes && kSuitsTma<decltype(output_of(arguments))>;
  if (kStoresByTma && warp == blockDim.x / 32 - 1 && ptx::elect_one()) ptx::prefetch_map(maps.y);
  if (warp == 0 && ptx::elect_one()) {
    head.run(operands, operands.weights_at(0, config));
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
    // The consumers of a tall or wide tile need more registers, so the producers give theirs up.
    if constexpr (!T::kIsLow) ptx::shrink_registers<T::kWarpgroups == 3 ? 32 : 40>();
    if (producer == kWeights) {
      produce_weights<T>(operands, config, ring, head.copies, [&] {
        ptx::named_barrier<kReadyForWeights>(32 * warps + 32);
        head.let_x_in();
        if (is_in_cluster) ptx::cluster_wait();
      });
    } else if (producer == kActivations) {
      produce_x<T>(operands, config, ring, [&] {
        ptx::named_barrier<kReadyForX>(32 * warps + 32);
        if (is_in_cluster) ptx::cluster_wait();
      });
    }
  } else {
    timeline::Track track("consumer");
    track.mark("set-up");
    if (warp > 0 && ptx::elect_one()) {
      ring.init(warp - 1, warps - 1, T::kPingPong ? 4 : warps, head.copies);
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
    if constexpr (!T::kIsLow) ptx::grow_registers<T::kWarpgroups == 3 ? 160 : 232>();
    if (is_in_cluster) ptx::cluster_wait();
    consume<Gemm, TmaBytes>(Consumer<T>{config, ring.for_a_consumer(), warp, inbox_barriers},
                            arguments, maps, track);
  }
}

// A build lists its tiles whatever the operation's options are. Where the options rule a tile out,
// the operation's struct has the MainLoop `void`, and that kernel stays empty.
template <typename Gemm, int TmaBytes, typename... Given>
__device__ __forceinline__ void run_if_usable(const Given&... given) {
  if constexpr (!std::is_void_v<typename Gemm::MainLoop>) run<Gemm, TmaBytes>(given...);
}

}  // namespace gemm_pipeline

#define GEMM_PIPELINE_KERNEL(NAME, THREADS, BLOCKS, TMA_BYTES, ...)                          \
  extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)                              \
      NAME(const __grid_constant__ gemm_pipeline::HeadStart head,                            \
           const __grid_constant__ gemm_pipeline::KernelConfig config,                       \
           const __grid_constant__ Arguments arguments, const __grid_constant__ Maps maps) { \
    gemm_pipeline::run_if_usable<Gemm<gemm_pipeline::Tile<__VA_ARGS__>>, TMA_BYTES>(         \
        head, config, arguments, maps);                                                      \
  }
