// Single instructions that the compiler would not choose by itself.
#pragma once
#include <stdint.h>

namespace ptx {

// One instruction, good to two units in the last place. A result below 2^-126 is zero.
__device__ inline float exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// bits & mask | more. With two constants, the compiler would take two instructions.
__device__ inline uint32_t and_or(uint32_t bits, uint32_t mask, uint32_t more) {
  asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(bits) : "r"(mask), "r"(more));
  return bits;
}

}  // namespace ptx
