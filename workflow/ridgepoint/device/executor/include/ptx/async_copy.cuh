// The CPU executor's emulation of kernels/include/ptx/async_copy.cuh.
#pragma once
#include <ptx/shared.cuh>

namespace ptx {

void copy_async(void* destination, const void* source, bool reads);
void commit_copies();
void finish_copies(int but_newest);
template <int Newest>
void wait_for_copies() {
  finish_copies(Newest);
}

}  // namespace ptx
