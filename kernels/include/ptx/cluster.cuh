// Thread block clusters: blocks that run at the same time and can reach each other's shared memory.
// A pointer into this block's shared memory, with a rank, names the same place in that block.
#pragma once
#include <ptx/shared.cuh>

namespace ptx {

__device__ inline int cluster_rank() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

// The two halves of a barrier among all warps of the cluster. It publishes only mbarriers.
__device__ inline void cluster_arrive() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
}
__device__ inline void cluster_wait() {
  asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
}

__device__ inline uint32_t address_in_block(const void* pointer, int rank) {
  uint32_t address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;"
      : "=r"(address)
      : "r"(shared_address(pointer)), "r"(rank));
  return address;
}

__device__ inline void mbarrier_arrive_in_block(uint64_t* barrier, int rank) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_in_block(barrier, rank))
               : "memory");
}

// Sends 16 bytes to a block, and counts them on that block's barrier.
__device__ inline void send_to_block(float4* destination, float4 value, uint64_t* barrier,
                                     int rank) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, "
      "[%5];"
      :
      : "r"(address_in_block(destination, rank)), "f"(value.x), "f"(value.y), "f"(value.z),
        "f"(value.w), "r"(address_in_block(barrier, rank))
      : "memory");
}

}  // namespace ptx
