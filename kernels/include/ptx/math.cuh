// The special function unit.
#pragma once

namespace ptx {

// One instruction, good to two units in the last place. A result below 2^-126 is zero.
__device__ inline float exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

}  // namespace ptx
