// The consumers' side of a GEMM: one warpgroup multiplies 64 weight rows by a tile of x.
//
// The weights are wgmma's 64-row operand and x is its narrow one, so a tile of 16 rows of x wastes
// no tensor core work. The sums come out transposed, which the epilogue undoes.
#pragma once
#include <ptx/wgmma.cuh>
#include <ring.cuh>
#include <swizzle.cuh>

constexpr int kWarpgroupThreads = 128;
constexpr int kWarpgroupRows = 64;

// Where a warpgroup's operands lie in stage 0, and the distance to the next stage.
struct StageLayout {
  const uint8_t* w;
  const uint8_t* x;
  int bytes;
};

// Adds `steps` stages, each 128 deep, to `sums`.
template <int Count>
__device__ inline void multiply_stages(Ring& ring, StageLayout layout, int steps,
                                       float (&sums)[Count]) {
  for (int step = 0; step < steps; ++step) {
    const uint64_t w = swizzled_descriptor(layout.w + ring.stage * layout.bytes);
    const uint64_t x = swizzled_descriptor(layout.x + ring.stage * layout.bytes);
    // The tensor cores keep about 14 bits of an FP8 sum, so each stage starts from zero and is
    // added up in true FP32.
    float partial[Count];
    ring.wait_until_full();
    ptx::wgmma_fence();
#pragma unroll
    for (int slice = 0; slice < kSwizzleBytes / 32; ++slice) {
      ptx::wgmma_e4m3(partial, w + 2 * slice, x + 2 * slice, slice > 0);
    }
    ptx::wgmma_commit();
    ptx::wgmma_wait(partial);
    if (threadIdx.x % 32 == 0) ring.release();
    ring.advance();
#pragma unroll
    for (int i = 0; i < Count; ++i) sums[i] += partial[i];
  }
}
