// The CPU executor's emulation of kernels/include/ptx/shared.cuh.
#pragma once
#include "../executor.h"

namespace ptx {

uint8_t* dynamic_shared();
uint32_t shared_address(const void* pointer);
void store_matrices(void* row, const uint32_t (&pairs)[4], bool transposed);
void load_matrices(uint32_t (&pairs)[4], const void* row, bool transposed);

template <int Id>
void named_barrier(int threads) {
  executor::block_barrier(Id, threads);
}

template <int Id>
void pass_barrier(int threads) {
  executor::pass_block_barrier(Id, threads);
}

}  // namespace ptx
