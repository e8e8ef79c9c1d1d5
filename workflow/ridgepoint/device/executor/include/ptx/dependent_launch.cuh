// The CPU executor's emulation of kernels/include/ptx/dependent_launch.cuh.
#pragma once

namespace ptx {

void wait_for_previous_kernel();
inline void release_next_kernel() {}

}  // namespace ptx
