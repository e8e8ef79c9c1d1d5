// The copy engine (TMA): from global to shared memory, counting the bytes on an mbarrier.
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

// Contiguous bytes. Both addresses and the size are multiples of 16.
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

// One box of a matrix. What lies outside the matrix arrives as zeros, and counts as bytes.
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

// Like those two, but to the same place and barrier in each block of the cluster that is in
// `ranks`.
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
