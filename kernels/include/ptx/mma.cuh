// The warp-wide tensor core instruction, for sm_89 and later.
#pragma once
#include <stdint.h>

#include <formats.cuh>

namespace ptx {

// d[16x8] += a[16x32] b[8x32]^T. With g = lane / 4 and t = lane % 4, a lane holds
//   a[0], a[1]: rows g and g + 8 at k = 4t .. 4t + 3;  a[2], a[3]: the same, 16 further along k
//   b[0], b[1]: row g at the same two places;  d: rows g, g, g + 8, g + 8 at columns 2t, 2t + 1.
#define MMA_DEFINE(A, B)                                                              \
  __device__ inline void mma(Formats<A, B>, float (&d)[4], const uint32_t (&a)[4],    \
                             const uint32_t (&b)[2]) {                                \
    asm volatile("mma.sync.aligned.m16n8k32.row.col.f32." #A "." #B                   \
                 ".f32"                                                               \
                 " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"   \
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                     \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1])); \
  }

FOR_EACH_FP8_PAIR(MMA_DEFINE)

}  // namespace ptx
