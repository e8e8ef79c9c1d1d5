// Host twin of kernels/include/ptx/mma.cuh.
#pragma once
#include <stdint.h>

namespace ptx {

void mma_e4m3(float (&d)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]);

}  // namespace ptx
