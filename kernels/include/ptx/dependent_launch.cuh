// Programmatic dependent launch. Both calls do nothing in an ordinary launch, or before sm_90.
#pragma once

namespace ptx {

// Returns when the previous kernel has ended and its writes are visible. Until then a kernel may
// touch nothing in global memory but constant weights.
__device__ inline void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The next kernel may start once one thread of every block has said so, or the block has ended.
__device__ inline void release_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

}  // namespace ptx
