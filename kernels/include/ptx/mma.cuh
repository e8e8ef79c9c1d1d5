// The warp-wide tensor core instruction. FP8 needs sm_89 or later.
#pragma once
#include <stdint.h>

#include <formats.cuh>

namespace ptx {

// d[16x8] += a b^T over 32 bytes of k. With g = lane / 4 and t = lane % 4, a lane holds
//   a[0], a[1]: rows g and g + 8 at bytes 4t .. 4t + 3;  a[2], a[3]: the same, 16 bytes further
//   b[0], b[1]: row g at the same two places;  d: rows g, g, g + 8, g + 8 at columns 2t, 2t + 1.
#define MMA_DEFINE(A, B, SHAPE, TYPES)                                                \
  __device__ inline void mma(Formats<A, B>, float (&d)[4], const uint32_t (&a)[4],    \
                             const uint32_t (&b)[2]) {                                \
    asm volatile("mma.sync.aligned." SHAPE ".row.col.f32." TYPES                      \
                 ".f32"                                                               \
                 " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"   \
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                     \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1])); \
  }
#define MMA_DEFINE_FP8(A, B) MMA_DEFINE(A, B, "m16n8k32", #A "." #B)

FOR_EACH_FP8_PAIR(MMA_DEFINE_FP8)
MMA_DEFINE(bf16, bf16, "m16n8k16", "bf16.bf16")
MMA_DEFINE(fp16, fp16, "m16n8k16", "f16.f16")

// Transposes an 8x8 matrix of 16-bit values. Lane l holds row l / 4, columns 2 (l % 4) and the
// next.
__device__ inline uint32_t transposed(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

// The two halves of a word as two pairs of fp16, from e4m3. That is exact.
__device__ inline uint2 widened(uint32_t quad) {
  uint2 pairs;
#if __CUDA_ARCH__ >= 890
  asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2;"
      "  cvt.rn.f16x2.e4m3x2 %0, low; cvt.rn.f16x2.e4m3x2 %1, high; }"
      : "=r"(pairs.x), "=r"(pairs.y)
      : "r"(quad));
#else
  const __half2_raw low = __nv_cvt_fp8x2_to_halfraw2(quad & 0xFFFF, __NV_E4M3);
  const __half2_raw high = __nv_cvt_fp8x2_to_halfraw2(quad >> 16, __NV_E4M3);
  pairs = {low.x | uint32_t{low.y} << 16, high.x | uint32_t{high.y} << 16};
#endif
  return pairs;
}

}  // namespace ptx
