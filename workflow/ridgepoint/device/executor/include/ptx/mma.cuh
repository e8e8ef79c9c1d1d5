// The CPU executor's emulation of kernels/include/ptx/mma.cuh.
#pragma once
#include <format_of.h>

namespace ptx {

template <typename A, typename B>
void mma(Formats<A, B>, float (&d)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
  executor::mma({executor::kFormatOf<A>, executor::kFormatOf<B>}, d, a, b);
}

}  // namespace ptx
