// Host twin of kernels/include/ptx/mma.cuh.
#pragma once
#include <tensor_cores.h>

#include <formats.cuh>
#include <type_traits>

namespace ptx {

template <typename A, typename B>
void mma(Formats<A, B>, float (&d)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
  executor::mma({std::is_same_v<A, e5m2>, std::is_same_v<B, e5m2>}, d, a, b);
}

}  // namespace ptx
