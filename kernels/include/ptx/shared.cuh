// Shared memory: its one accessor, named barriers and matrix loads and stores.
#pragma once
#include <stdint.h>

namespace ptx {

// The block's dynamic shared memory. The 128-byte swizzle repeats every 1024 bytes.
__device__ inline uint8_t* dynamic_shared() {
  extern __shared__ __align__(1024) uint8_t dynamic_shared_bytes[];
  return dynamic_shared_bytes;
}

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// A barrier among `threads` threads of the block. Barrier 0 belongs to __syncthreads. An id
// chosen at run time would make the kernel reserve all sixteen.
template <int Id>
__device__ inline void named_barrier(int threads) {
  asm volatile("bar.sync %0, %1;" ::"n"(Id), "r"(threads) : "memory");
}

// Arrives at a named barrier without waiting.
template <int Id>
__device__ inline void pass_barrier(int threads) {
  asm volatile("bar.arrive %0, %1;" ::"n"(Id), "r"(threads) : "memory");
}

// Stores four 8x8 matrices of 16-bit values. Lane l holds row l / 4, columns 2 (l % 4) and the
// next, of every matrix, and gives the address of stored row l % 8 of matrix l / 8.
__device__ inline void store_matrices(void* row, const uint32_t (&pairs)[4], bool transposed) {
#define STORE_MATRICES(LAYOUT)                                                              \
  asm volatile("stmatrix.sync.aligned.m8n8.x4" LAYOUT ".shared.b16 [%0], {%1, %2, %3, %4};" \
               :                                                                            \
               : "r"(shared_address(row)), "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]),     \
                 "r"(pairs[3])                                                              \
               : "memory")
  if (transposed) {
    STORE_MATRICES(".trans");
  } else {
    STORE_MATRICES("");
  }
}

// Loads four such matrices.
__device__ inline void load_matrices(uint32_t (&pairs)[4], const void* row, bool transposed) {
#define LOAD_MATRICES(LAYOUT)                                                               \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" LAYOUT ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])             \
               : "r"(shared_address(row))                                                   \
               : "memory")
  if (transposed) {
    LOAD_MATRICES(".trans");
  } else {
    LOAD_MATRICES("");
  }
}

}  // namespace ptx
