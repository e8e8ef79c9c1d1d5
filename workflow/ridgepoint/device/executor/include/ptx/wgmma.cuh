// Host twin of kernels/include/ptx/wgmma.cuh.
#pragma once
#include <ptx/shared.cuh>

namespace executor {

void issue_wgmma(float* d, int count, uint64_t a, uint64_t b, bool accumulate);
void finish_wgmma();

}  // namespace executor

namespace ptx {

inline void wgmma_fence() {}
void wgmma_commit();

template <int Count>
void wgmma_wait(float (&)[Count]) {
  executor::finish_wgmma();
}

template <int Count>
void wgmma_e4m3(float (&d)[Count], uint64_t a, uint64_t b, int accumulate) {
  executor::issue_wgmma(d, Count, a, b, accumulate);
}

}  // namespace ptx
