// The main loop: a warpgroup multiplies its slabs of each stage as it arrives.
//
// An operation's MainLoop is a struct with
//
//   a constructor from the kernel's arguments, the Consumer and its first Segment, which runs after
//     the wait for the previous kernel;
//   kOverlapsStores, which says whether run() calls store.overlap(): see store.cuh;
//   run(me, segment, acc, store), which sets `acc` to the segment's partial sums. For a wide tile
//     it is a template, since `me` and `acc` are then those of a tile with fewer rows.
#pragma once
#include <gemm_pipeline/consumer.cuh>
#include <gemm_pipeline/ping_pong.cuh>
#include <gemm_pipeline/swizzle.cuh>
#include <ptx/wgmma.cuh>
#include <type_traits>

namespace gemm_pipeline {

// Issues a warpgroup's wgmmas for one stage after another. The tensor cores idle between two
// wgmmas, so the next stage is found, and its barriers are tested, while one is running.
template <typename T, typename W, typename X, Major WOrder = kKMajor, Major XOrder = kKMajor>
struct StageReader {
  template <typename Other>
  using For = StageReader<Other, W, X, WOrder, XOrder>;
  static constexpr int kSlices = kSwizzleBytes / 32;
  Ring& ring;
  uint32_t first_rows, first_columns, stride;  // Descriptor addresses of stage 0, and their step.
  uint32_t rows, columns;
  bool is_full = false;

  __device__ StageReader(Ring& ring, Stages stages, int warp)
      : ring(ring),
        first_rows(descriptor_address((T::kTransposed ? stages.w : stages.x) +
                                      T::first_row(warp / 4 * 4, 0) * kSwizzleBytes)),
        first_columns(descriptor_address(T::kTransposed ? stages.x : stages.w)),
        stride(static_cast<uint32_t>(stages.bytes) / 16),
        rows(first_rows + ring.stage * stride),
        columns(first_columns + ring.stage * stride) {}

  __device__ explicit StageReader(Consumer<T>& me) : StageReader(me.ring, me.stages(), me.warp) {}

  __device__ void wait() const {
    ring.wait_until_full(kActivations);
    ring.wait_until_full(kWeights);
  }

  // Calls multiply(step) for each step. As long as the stages arrive in time, a step has one
  // branch. Warps can disagree on that, yet must run the same wgmma instructions, so `multiply` is
  // called from one place.
  template <typename Multiply>
  __device__ void for_each_step(int step, int end, Multiply multiply) {
#pragma unroll 1
    while (step < end) {
      wait();
#pragma unroll 1
      do {
        multiply(step);
      } while ((++step < end) & is_full);
    }
  }

  // Issues the wgmmas for one slab of the stage, as one commit group.
  __device__ void start(int slab, bool accumulate, float (&acc)[T::kSlabAccumulators]) const {
    ptx::wgmma_fence();
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) multiply(slab, slice, accumulate, acc);
    ptx::wgmma_commit();
  }

  // The same for half of the columns of a tall tile's only slab.
  __device__ void start_half(int half, float (&acc)[T::kAccumulators / 2]) const {
    const uint32_t half_columns = columns + half * T::kColumns / 2 * kSwizzleBytes / 16;
    ptx::wgmma_fence();
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      ptx::wgmma(Formats<X, W>{}, acc, swizzled_descriptor<kKMajor>(rows, slice),
                 swizzled_descriptor<kKMajor>(half_columns, slice), slice > 0);
    }
    ptx::wgmma_commit();
  }

  // The same for all slabs.
  __device__ void start_all(bool accumulate, float (&acc)[T::kAccumulators]) const {
    auto* const slabs = reinterpret_cast<float (*)[T::kSlabAccumulators]>(acc);
    ptx::wgmma_fence();
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
#pragma unroll
      for (int slab = 0; slab < T::kSlabs; ++slab) multiply(slab, slice, accumulate, slabs[slab]);
    }
    ptx::wgmma_commit();
  }

  __device__ void multiply(int slab, int slice, bool accumulate,
                           float (&acc)[T::kSlabAccumulators]) const {
    using Types = std::conditional_t<T::kTransposed, Formats<W, X>, Formats<X, W>>;
    constexpr Major kA = T::kTransposed ? WOrder : XOrder, kB = T::kTransposed ? XOrder : WOrder;
    const uint32_t slab_rows = rows + slab * kSlabRows * kSwizzleBytes / 16;
    ptx::wgmma<kA == kMnMajor, kB == kMnMajor>(
        Types{}, acc, swizzled_descriptor<kA>(slab_rows, slice),
        swizzled_descriptor<kB>(columns, slice), accumulate || slice > 0);
  }

  // Before a segment's first stage, and after its last.
  __device__ void begin(float (&)[T::kAccumulators]) {}
  __device__ void finish(float (&acc)[T::kAccumulators]) { ptx::wgmma_wait(acc); }

  // Moves to the next stage, and returns the one that it leaves.
  __device__ int advance() {
    const int left = ring.stage;
    ring.advance();
    rows = first_rows + ring.stage * stride, columns = first_columns + ring.stage * stride;
    is_full = ring.is_full();
    return left;
  }
};

template <int Count>
__device__ inline void clear(float (&acc)[Count]) {
#pragma unroll
  for (float& value : acc) value = 0;
}

template <int Count, int PartialCount, typename Scale>
__device__ inline void add_scaled(float (&acc)[Count], int slab, const Scale& scale,
                                  const float (&partial)[PartialCount]) {
#pragma unroll
  for (int i = 0; i < PartialCount; ++i) {
    acc[slab * PartialCount + i] += scale(slab * PartialCount + i) * partial[i];
  }
}

// Adds `steps` stages of FP8 to `acc`. The tensor cores keep about 14 bits of an FP8 sum, so each
// stage starts from zero and is then promoted: added to `acc` in true FP32. Once a stage is full,
// scales_of(step) reads its scales, and returns a function from an accumulator's index to its
// scale.
template <typename T, typename W, typename X, typename Scales>
__device__ inline void promote_stages(Ring& ring, Stages stages, int warp, int steps,
                                      Scales scales_of, float (&acc)[T::kAccumulators]) {
  StageReader<T, W, X> reader(ring, stages, warp);
  reader.for_each_step(0, steps, [&](int step) {
    float partial[T::kSlabAccumulators];
    reader.start(0, false, partial);
    ptx::scheduling_fence();  // It keeps the loads of the scales behind the wgmma.
    const auto scale = scales_of(step);
#pragma unroll
    for (int slab = 1; slab < T::kSlabs; ++slab) {
      ptx::wgmma_wait(partial);
      add_scaled(acc, slab - 1, scale, partial);
      reader.start(slab, false, partial);
    }
    const int stage = reader.advance();
    // Scales must have been used before the release. It can overtake a load that is queued behind
    // other warps' stores, which would then read the scales of the stage's next lap.
    if (!std::is_empty_v<decltype(scale)> || (!T::kIsWide && 128 % T::kColumns))
      ptx::scheduling_fence();
    ptx::wgmma_wait(partial);
    ring.release(stage);
    add_scaled(acc, T::kSlabs - 1, scale, partial);
  });
}

// The main loop for 16-bit operands, and for FP8 with fast accumulation. The sums stay in the wgmma
// accumulators, and the next stage is issued before the last has finished, which takes a ring of
// two stages or more. A Reader that decodes its weights derives from StageReader, and hides
// start_all().
template <typename T, typename Reader>
struct AccumulatingLoopOver {
  static constexpr bool kOverlapsStores = true;

  template <typename Arguments>
  __device__ AccumulatingLoopOver(const Arguments&, const Consumer<T>&, Segment) {}

  template <typename N, typename Store>
  __device__ void run(Consumer<N>& me, Segment segment, float (&acc)[N::kAccumulators],
                      Store& store) const {
    std::conditional_t<N::kIsWide, typename Reader::template For<N>, Reader> reader(me);
    reader.begin(acc);
    int before = 0;
    const auto multiply = [&](int step) {
      reader.start_all(step > 0, acc);
      const int stage = reader.advance();
      ptx::wgmma_wait_for_all_but_newest();
      me.ring.release(before, step > 0);
      before = stage;
    };
    // These steps are unrolled, since any further instruction would slow the loop itself.
    if constexpr (Store::kOverlappedSteps > 0) {
#pragma unroll
      for (int step = 0; step < Store::kOverlappedSteps; ++step) {
        if (step == 0 || step < segment.steps) reader.wait(), multiply(step);
        store.overlap(me, segment, step);
      }
    }
    reader.for_each_step(Store::kOverlappedSteps, segment.steps, multiply);
    end_turn(me, segment);
    reader.finish(acc);
    me.ring.release(before, true);
  }
};

template <typename T, typename W, typename X = W, Major WOrder = kKMajor, Major XOrder = kKMajor>
using AccumulatingLoop = AccumulatingLoopOver<T, StageReader<T, W, X, WOrder, XOrder>>;

// The main loop for FP8 operands whose scales do not change along K.
template <typename T, typename W, typename X>
struct PromotingLoop {
  static_assert(!T::kPingPong, "it would leave the tensor cores idle while it promotes");
  static constexpr bool kOverlapsStores = false;

  template <typename Arguments>
  __device__ PromotingLoop(const Arguments&, const Consumer<T>&, Segment) {}

  template <typename N, typename Store>
  __device__ void run(Consumer<N>& me, Segment segment, float (&acc)[N::kAccumulators],
                      Store&) const {
    const auto ones = [](int) { return [](int) { return 1.0f; }; };
    clear(acc);
    if constexpr (N::kIsWide || N::kColumns <= 128) {
      promote_stages<N, W, X>(me.ring, me.stages(), me.warp, segment.steps, ones, acc);
    } else {  // One half is promoted while the other is multiplied. Narrower halves are slower.
      StageReader<T, W, X> reader(me.ring, me.stages(), me.warp);
      reader.for_each_step(0, segment.steps, [&](int step) {
        float left[T::kAccumulators / 2], right[T::kAccumulators / 2];
        reader.start_half(0, left), reader.start_half(1, right);
        ptx::scheduling_fence();
        const int stage = reader.advance();
        ptx::scheduling_fence();
        ptx::wgmma_wait_for_all_but_newest();
        ptx::pin(left);
        add_scaled(acc, 0, ones(step), left);
        ptx::pin(acc);
        ptx::scheduling_fence();
        ptx::wgmma_wait(right);
        me.ring.release(stage);
        add_scaled(acc, 1, ones(step), right);
      });
    }
  }
};

}  // namespace gemm_pipeline
