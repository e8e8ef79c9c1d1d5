// The CPU executor's emulation of kernels/include/ptx/math.cuh.
#pragma once
#include <math.h>

namespace ptx {

inline float exp2(float x) { return x < -126 ? 0 : exp2f(x); }

}  // namespace ptx
