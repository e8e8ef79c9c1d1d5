// Host twin of kernels/include/ptx/wgmma.cuh.
#pragma once
#include <tensor_cores.h>

#include <formats.cuh>
#include <ptx/shared.cuh>
#include <type_traits>

namespace ptx {

inline void wgmma_fence() {}
inline void wgmma_commit() { executor::commit_wgmma(); }

template <int Count>
void wgmma_wait(float (&)[Count]) {
  executor::finish_wgmma();
}

template <typename A, typename B, int Count>
void wgmma(Formats<A, B>, float (&d)[Count], uint64_t a, uint64_t b, int accumulate) {
  executor::issue_wgmma({std::is_same_v<A, e5m2>, std::is_same_v<B, e5m2>}, d, Count, a, b,
                        accumulate);
}

}  // namespace ptx
