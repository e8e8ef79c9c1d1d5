// The CPU executor's emulation of kernels/include/ptx/math.cuh.
#pragma once
#include <math.h>
#include <stdint.h>

namespace ptx {

inline float exp2(float x) { return x < -126 ? 0 : exp2f(x); }
inline uint32_t and_or(uint32_t bits, uint32_t mask, uint32_t more) { return bits & mask | more; }

}  // namespace ptx
