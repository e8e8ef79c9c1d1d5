// cp.async: a thread's own copies from global to shared memory, which it waits for in groups.
#pragma once
#include <ptx/shared.cuh>

namespace ptx {

// Copies 16 bytes past L1. Unless it `reads`, it writes zeros, and `source` is not touched. It
// takes no L2 policy: with one, ptxas 13.0 may emit an illegal instruction.
__device__ inline void copy_async(void* destination, const void* source, bool reads) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(destination)), "l"(source), "r"(reads ? 16 : 0)
               : "memory");
}

__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Returns when all of this thread's groups have landed, but for the `Newest`.
template <int Newest>
__device__ inline void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Newest) : "memory");
}

}  // namespace ptx
