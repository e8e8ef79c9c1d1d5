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

// A warpgroup's operands in stage 0, as wgmma wants them.
template <typename T, typename W, typename X>
struct StageProduct {
  uint64_t rows, columns;

  __device__ StageProduct(Stages stages, int warp)
      : rows(swizzled_descriptor((T::kTransposed ? stages.w : stages.x) +
                                 T::first_row(warp / 4 * 4, 0) * kSwizzleBytes)),
        columns(swizzled_descriptor(T::kTransposed ? stages.x : stages.w)) {}

  // One slab of the stage that lies `bytes` further on, as one group.
  __device__ void start(int bytes, int slab, bool accumulate, float (&sums)[T::kSlabSums]) const {
    using Order = std::conditional_t<T::kTransposed, Formats<W, X>, Formats<X, W>>;
    const uint32_t offset = static_cast<uint32_t>(bytes) / 16;
    const uint64_t slab_rows = rows + offset + slab * kSlabRows * kSwizzleBytes / 16;
    ptx::wgmma_fence();
#pragma unroll
    for (int slice = 0; slice < kSwizzleBytes / 32; ++slice) {
      ptx::wgmma(Order{}, sums, slab_rows + 2 * slice, columns + offset + 2 * slice,
                 accumulate || slice > 0);
    }
    ptx::wgmma_commit();
  }
};

// For FP8: adds `steps` stages to `sums`. The tensor cores keep about 14 bits of an FP8 sum, so
// each stage starts from zero and is added up in true FP32. Once a stage is full, `scales_of(step)`
// reads what it needs of it, and gives a function from the number of a sum to its scale in that
// stage.
template <typename T, typename W, typename X, typename Scales>
__device__ inline void multiply_stages(Ring& ring, Stages stages, int warp, int steps,
                                       Scales scales_of, float (&sums)[T::kSums]) {
  const StageProduct<T, W, X> product(stages, warp);
#pragma unroll 1
  for (int step = 0; step < steps; ++step, ring.advance()) {
    ring.wait_until_full(kActivations);
    float partial[T::kSlabSums];
    const auto start = [&] {
      ring.wait_until_full(kWeights);
      product.start(ring.stage * stages.bytes, 0, false, partial);
    };
    // The scales are worked out in time that is idle anyway: a tall tile waits for the tensor
    // cores, and a low one for its weights.
    if (!T::kTransposed) start();
    const auto scale = scales_of(step);
    if (T::kTransposed) start();
#pragma unroll
    for (int slab = 0; slab < T::kSlabs; ++slab) {
      if (slab > 0) product.start(ring.stage * stages.bytes, slab, false, partial);
      ptx::wgmma_wait(partial);
      if (slab == T::kSlabs - 1) ring.release();
#pragma unroll
      for (int i = 0; i < T::kSlabSums; ++i) {
        sums[slab * T::kSlabSums + i] += scale(slab * T::kSlabSums + i) * partial[i];
      }
    }
  }
}

// For 16 bits: sets `sums` to the sum of `steps` stages. They stay in the tensor cores, which get
// the next stage before they have finished the last. That takes a ring of two stages or more.
template <typename T, typename Element>
__device__ inline void accumulate_stages(Ring& ring, Stages stages, int warp, int steps,
                                         float (&sums)[T::kSlabSums]) {
  static_assert(T::kSlabs == 1, "a wgmma takes a whole array of registers");
  const StageProduct<T, Element, Element> product(stages, warp);
#pragma unroll 1
  for (int step = 0; step < steps; ++step, ring.advance()) {
    ring.wait_until_full(kActivations);
    ring.wait_until_full(kWeights);
    product.start(ring.stage * stages.bytes, 0, step > 0, sums);
    ptx::wgmma_wait_for_all_but_newest();
    if (step > 0) ring.release(/*previous=*/true);
  }
  ptx::wgmma_wait(sums);
  ring.release(/*previous=*/true);
}
