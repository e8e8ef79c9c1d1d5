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

}  // namespace ptx
