// The CPU executor's emulation of kernels/include/ptx/mbarrier.cuh.
#pragma once
#include <ptx/shared.cuh>

namespace ptx {

void mbarrier_init(uint64_t* barrier, int arrivals);
inline void fence_mbarrier_init() {}
void mbarrier_arrive_expecting(uint64_t* barrier, int bytes);
bool mbarrier_test(uint64_t* barrier, uint32_t parity);
void mbarrier_wait(uint64_t* barrier, uint32_t parity);
inline void mbarrier_wait_early(uint64_t* barrier, uint32_t parity) {
  mbarrier_wait(barrier, parity);
}

}  // namespace ptx
