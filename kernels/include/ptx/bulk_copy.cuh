// TMA copies between global and shared memory. Each load counts its bytes on an mbarrier.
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

// Where a box starts in a batch of matrices, whose tensor map has three dimensions.
struct Corner {
  int column, row, matrix;
};

__device__ inline void load_box(void* destination, const TensorMap& map, Corner corner,
                                uint64_t* barrier, uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4}], [%5], %6;"
      :
      : "r"(shared_address(destination)), "l"(&map), "r"(corner.column), "r"(corner.row),
        "r"(corner.matrix), "r"(shared_address(barrier)), "l"(policy)
      : "memory");
}

__device__ inline void multicast_box(void* destination, const TensorMap& map, Corner corner,
                                     uint64_t* barrier, uint64_t policy, uint16_t ranks) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster.L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], %6, %7;"
      :
      : "r"(shared_address(destination)), "l"(&map), "r"(corner.column), "r"(corner.row),
        "r"(corner.matrix), "r"(shared_address(barrier)), "h"(ranks), "l"(policy)
      : "memory");
}

// Each thread that has written shared memory for a store calls this, and then meets the thread that
// issues the store at a barrier.
__device__ inline void fence_before_stores() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Stores one box of a batch of matrices, without the elements that are out of bounds.
__device__ inline void store_box(const void* source, const TensorMap& map, Corner corner) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];"
               :
               : "l"(&map), "r"(corner.column), "r"(corner.row), "r"(corner.matrix),
                 "r"(shared_address(source))
               : "memory");
}

__device__ inline void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Returns when the stores that this thread has committed, but for the `Newest` groups, no longer
// need their shared memory.
template <int Newest = 0>
__device__ inline void wait_until_stores_have_read() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Newest) : "memory");
}

}  // namespace ptx
