// Barriers in shared memory. A phase ends when all arrivals and all expected bytes are in.
#pragma once
#include <ptx/dependent_launch.cuh>
#include <ptx/shared.cuh>

namespace ptx {

__device__ inline void mbarrier_init(uint64_t* barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
               :
               : "r"(shared_address(barrier)), "r"(arrivals)
               : "memory");
}

// Publishes the barriers that this thread has initialised.
__device__ inline void fence_mbarrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

__device__ inline void mbarrier_arrive_expecting(uint64_t* barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :
               : "r"(shared_address(barrier)), "r"(bytes)
               : "memory");
}

// Whether the phase of this parity has ended. A whole warp asks, and gets one answer at once.
__device__ inline bool mbarrier_test(uint64_t* barrier, uint32_t parity) {
  uint32_t answer;
  asm volatile(
      "{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2;"
      "  selp.b32 %0, 1, 0, p; }"
      : "=r"(answer)
      : "r"(shared_address(barrier)), "r"(parity)
      : "memory");
  return answer != 0;
}

// Whether the phase of this parity has ended, after waiting for it a moment.
__device__ inline bool mbarrier_try_wait(uint64_t* barrier, uint32_t parity) {
  uint32_t answer;
  asm volatile(
      "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
      "  selp.b32 %0, 1, 0, p; }"
      : "=r"(answer)
      : "r"(shared_address(barrier)), "r"(parity)
      : "memory");
  return answer != 0;
}

// Waits until the phase of this parity has ended; on a new barrier, parity 1 already has. After
// about 17 seconds a watchdog makes it fault, so that a broken pipeline cannot hold the GPU. The
// fault is a store to address 0, because with a trap ptxas can ignore setmaxnreg, and spill.
__device__ inline void mbarrier_wait(uint64_t* barrier, uint32_t parity) {
  if (__builtin_expect(mbarrier_try_wait(barrier, parity), true)) return;
  const long long start = clock64();
  while (!mbarrier_try_wait(barrier, parity)) {
    if (clock64() - start > (1ll << 35)) asm volatile("st.global.u32 [%0], 0;" ::"l"(0ll));
  }
}

// The same, for a thread that has not waited for the previous kernel. That kernel may take any
// time, so the watchdog starts only once it has ended.
__device__ inline void mbarrier_wait_early(uint64_t* barrier, uint32_t parity) {
  if (__builtin_expect(mbarrier_try_wait(barrier, parity), true)) return;
  const long long start = clock64();
  while (!mbarrier_try_wait(barrier, parity)) {
    if (clock64() - start > (1ll << 24)) {
      wait_for_previous_kernel();
      return mbarrier_wait(barrier, parity);
    }
  }
}

}  // namespace ptx
