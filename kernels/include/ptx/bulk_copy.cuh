// TMA loads from global to shared memory. Each counts its bytes on an mbarrier.
#pragma once
#include <ptx/shared.cuh>

namespace ptx {

// Encoded by the host. Pass it as a `const __grid_constant__` parameter.
struct alignas(64) TensorMap {
  uint64_t opaque[16];
};

__device__ inline void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Loads contiguous bytes. Both addresses and the size are multiples of 16.
__device__ inline void load_bulk(void* destination, const void* source, int bytes,
                                 uint64_t* barrier, uint64_t policy) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1], %2, [%3], %4;"
      :
      : "r"(shared_address(destination)), "l"(source), "r"(bytes), "r"(shared_address(barrier)),
        "l"(policy)
      : "memory");
}

// Loads one box of a matrix. Elements out of bounds arrive as zeros, and count as bytes.
__device__ inline void load_box(void* destination, const TensorMap& map, int column, int row,
                                uint64_t* barrier, uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3}], [%4], %5;"
      :
      : "r"(shared_address(destination)), "l"(&map), "r"(column), "r"(row),
        "r"(shared_address(barrier)), "l"(policy)
      : "memory");
}

// As load_bulk and load_box, but multicast to the same address and barrier in each block of the
// cluster whose bit is set in `ranks`.
__device__ inline void multicast_bulk(void* destination, const void* source, int bytes,
                                      uint64_t* barrier, uint64_t policy, uint16_t ranks) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      ".L2::cache_hint [%0], [%1], %2, [%3], %4, %5;"
      :
      : "r"(shared_address(destination)), "l"(source), "r"(bytes), "r"(shared_address(barrier)),
        "h"(ranks), "l"(policy)
      : "memory");
}

__device__ inline void multicast_box(void* destination, const TensorMap& map, int column, int row,
                                     uint64_t* barrier, uint64_t policy, uint16_t ranks) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster.L2::cache_hint [%0], [%1, {%2, %3}], [%4], %5, %6;"
      :
      : "r"(shared_address(destination)), "l"(&map), "r"(column), "r"(row),
        "r"(shared_address(barrier)), "h"(ranks), "l"(policy)
      : "memory");
}

}  // namespace ptx
