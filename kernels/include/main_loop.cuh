// The consumers' side of a GEMM: a warpgroup multiplies its slabs of each stage as it arrives.
#pragma once
#include <ptx/wgmma.cuh>
#include <ring.cuh>
#include <swizzle.cuh>
#include <tile.cuh>
#include <type_traits>

// Where the operands lie in stage 0, and the distance to the next stage.
struct Stages {
  const uint8_t* w;
  const uint8_t* x;
  int bytes;
};

// A warpgroup's way through the ring. Between one wgmma and the next the tensor cores idle, so all
// that can be is done while one runs: finding the next stage, and asking whether it is full.
template <typename T, typename W, typename X>
struct Reader {
  Ring& ring;
  uint32_t first_rows, first_columns, stride;  // Descriptors' addresses, of stage 0.
  uint32_t rows, columns;
  bool is_full = false;

  __device__ Reader(Ring& ring, Stages stages, int warp)
      : ring(ring),
        first_rows(descriptor_address((T::kTransposed ? stages.w : stages.x) +
                                      T::first_row(warp / 4 * 4, 0) * kSwizzleBytes)),
        first_columns(descriptor_address(T::kTransposed ? stages.x : stages.w)),
        stride(static_cast<uint32_t>(stages.bytes) / 16),
        rows(first_rows + ring.stage * stride),
        columns(first_columns + ring.stage * stride) {}

  __device__ void wait() const {
    ring.wait_until_full(kActivations);
    ring.wait_until_full(kWeights);
  }

  // While the stages are full in time, a step has one branch. Warps can see that differently, yet
  // must run the same wgmma instructions, so `multiply` is called from one place.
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

  // One slab of the stage, as one group.
  __device__ void start(int slab, bool accumulate, float (&sums)[T::kSlabSums]) const {
    using Order = std::conditional_t<T::kTransposed, Formats<W, X>, Formats<X, W>>;
    const uint32_t slab_rows = rows + slab * kSlabRows * kSwizzleBytes / 16;
    ptx::wgmma_fence();
#pragma unroll
    for (int slice = 0; slice < kSwizzleBytes / 32; ++slice) {
      ptx::wgmma(Order{}, sums, swizzled_descriptor(slab_rows) + 2 * slice,
                 swizzled_descriptor(columns) + 2 * slice, accumulate || slice > 0);
    }
    ptx::wgmma_commit();
  }

  // Gives the stage that it leaves.
  __device__ int advance() {
    const int left = ring.stage;
    ring.advance();
    rows = first_rows + ring.stage * stride, columns = first_columns + ring.stage * stride;
    is_full = ring.is_full();
    return left;
  }
};

template <int Count, int PartialCount, typename Scale>
__device__ inline void add_scaled(float (&sums)[Count], int slab, const Scale& scale,
                                  const float (&partial)[PartialCount]) {
#pragma unroll
  for (int i = 0; i < PartialCount; ++i) {
    sums[slab * PartialCount + i] += scale(slab * PartialCount + i) * partial[i];
  }
}

// For FP8: adds `steps` stages to `sums`. The tensor cores keep about 14 bits of an FP8 sum, so
// each stage starts from zero and is added up in true FP32. Once a stage is full, `scales_of(step)`
// reads what it needs of it, and gives a function from the number of a sum to its scale in that
// stage.
template <typename T, typename W, typename X, typename Scales>
__device__ inline void multiply_stages(Ring& ring, Stages stages, int warp, int steps,
                                       Scales scales_of, float (&sums)[T::kSums]) {
  Reader<T, W, X> reader(ring, stages, warp);
  reader.for_each_step(0, steps, [&](int step) {
    float partial[T::kSlabSums];
    reader.start(0, false, partial);
    // No wgmma may wait for the scales. Two slabs measured faster with ptxas left to itself.
    if (T::kSlabs == 1) ptx::scheduling_fence();
    const auto scale = scales_of(step);
#pragma unroll
    for (int slab = 1; slab < T::kSlabs; ++slab) {
      ptx::wgmma_wait(partial);
      add_scaled(sums, slab - 1, scale, partial);
      reader.start(slab, false, partial);
    }
    const int stage = reader.advance();
    // A tile that straddles blocks of weights has many scales, which must not wait for the wgmma.
    if (128 % T::kColumns) ptx::scheduling_fence();
    ptx::wgmma_wait(partial);
    ring.release(stage);
    add_scaled(sums, T::kSlabs - 1, scale, partial);
  });
}

// For 16 bits: sets `sums` to the sum of `steps` stages. They stay in the tensor cores, which get
// the next stage before they have finished the last. That takes a ring of two stages or more.
//
// It calls chore(0) to chore(Chores - 1) during the first steps. Those are written out, since any
// instruction in the loop itself would slow it down.
template <typename T, typename Element, int Chores = 0, typename Chore = void (*)(int)>
__device__ inline void accumulate_stages(Ring& ring, Stages stages, int warp, int steps,
                                         float (&sums)[T::kSlabSums], Chore chore = nullptr) {
  static_assert(T::kSlabs == 1, "a wgmma takes a whole array of registers");
  Reader<T, Element, Element> reader(ring, stages, warp);
  int before = 0;
  const auto multiply = [&](int step) {
    reader.start(0, step > 0, sums);
    const int stage = reader.advance();
    ptx::wgmma_wait_for_all_but_newest();
    ring.release(before, step > 0);
    before = stage;
  };
#pragma unroll
  for (int step = 0; step < Chores; ++step) {
    if (step == 0 || step < steps) reader.wait(), multiply(step);
    chore(step);
  }
  reader.for_each_step(Chores, steps, multiply);
  ptx::wgmma_wait(sums);
  ring.release(before);
}
