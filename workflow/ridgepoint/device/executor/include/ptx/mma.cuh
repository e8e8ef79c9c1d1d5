// The CPU executor's emulation of kernels/include/ptx/mma.cuh.
#pragma once
#include <format_of.h>

namespace ptx {

template <typename A, typename B>
void mma(Formats<A, B>, float (&d)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
  executor::mma({executor::kFormatOf<A>, executor::kFormatOf<B>}, d, a, b);
}

uint32_t transposed(uint32_t pair);

inline uint2 widened(uint32_t quad) {
  const __half2_raw low = __nv_cvt_fp8x2_to_halfraw2(quad & 0xFFFF, __NV_E4M3);
  const __half2_raw high = __nv_cvt_fp8x2_to_halfraw2(quad >> 16, __NV_E4M3);
  return {low.x | uint32_t{low.y} << 16, high.x | uint32_t{high.y} << 16};
}

}  // namespace ptx
