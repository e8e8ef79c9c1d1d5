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

// Adds `steps` stages, each 128 deep, to `sums`. Once a stage is full, `scales_of(step)` reads what
// it needs of it, and gives a function from the number of a sum to its scale in that stage.
template <typename T, typename W, typename X, typename Scales>
__device__ inline void multiply_stages(Ring& ring, Stages stages, int warp, int steps,
                                       Scales scales_of, float (&sums)[T::kSums]) {
  using Order = std::conditional_t<T::kTransposed, Formats<W, X>, Formats<X, W>>;
  const int first_row = T::first_row(warp / 4 * 4, 0);
  const uint64_t rows =
      swizzled_descriptor((T::kTransposed ? stages.w : stages.x) + first_row * kSwizzleBytes);
  const uint64_t columns = swizzled_descriptor(T::kTransposed ? stages.x : stages.w);

#pragma unroll 1
  for (int step = 0; step < steps; ++step, ring.advance()) {
    const int offset = ring.stage * (stages.bytes / 16);
    ring.wait_until_full(kActivations);
    const auto scale = scales_of(step);
    ring.wait_until_full(kWeights);
#pragma unroll
    for (int slab = 0; slab < T::kSlabs; ++slab) {
      // The tensor cores keep about 14 bits of an FP8 sum, so each stage starts from zero and is
      // added up in true FP32.
      float partial[T::kSlabSums];
      const uint64_t slab_rows = rows + offset + slab * kSlabRows * kSwizzleBytes / 16;
      ptx::wgmma_fence();
#pragma unroll
      for (int slice = 0; slice < kSwizzleBytes / 32; ++slice) {
        ptx::wgmma(Order{}, partial, slab_rows + 2 * slice, columns + offset + 2 * slice,
                   slice > 0);
      }
      ptx::wgmma_commit();
      ptx::wgmma_wait(partial);
      if (slab == T::kSlabs - 1) ring.release();
#pragma unroll
      for (int i = 0; i < T::kSlabSums; ++i) {
        sums[slab * T::kSlabSums + i] += scale(slab * T::kSlabSums + i) * partial[i];
      }
    }
  }
}
