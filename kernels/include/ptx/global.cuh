// Passing data between blocks through global memory. These go straight to L2, which all share.
#pragma once
#include <stdint.h>

namespace ptx {

__device__ inline float4 load_l2(const float4* source) {
  float4 value;
  asm volatile("ld.global.cg.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(value.x), "=f"(value.y), "=f"(value.z), "=f"(value.w)
               : "l"(source)
               : "memory");
  return value;
}

__device__ inline void store_l2(float4* destination, float4 value) { __stcg(destination, value); }

__device__ inline void add_l2(float4* destination, float4 value) {
  asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};"
               :
               : "l"(destination), "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w)
               : "memory");
}

// Reads an arrival counter, with acquire order: the writes of those that have arrived are then
// visible.
__device__ inline uint32_t tickets_drawn(const uint32_t* counter) {
  uint32_t count;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(count) : "l"(counter) : "memory");
  return count;
}

// Increments an arrival counter atomically, wrapping to zero after `last`, and returns its old
// value (the ticket). Earlier writes are visible to whoever draws a later ticket.
__device__ inline uint32_t draw_ticket(uint32_t* counter, uint32_t last) {
  uint32_t ticket;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
               : "=r"(ticket)
               : "l"(counter), "r"(last)
               : "memory");
  return ticket;
}

// The rest order nothing, and so wait for no other access. Each word arrives whole, so data
// that can never be zero tells a reader by itself that it has arrived.
__device__ inline uint32_t draw_ticket_relaxed(uint32_t* counter, uint32_t last) {
  uint32_t ticket;
  asm volatile("atom.relaxed.gpu.global.inc.u32 %0, [%1], %2;"
               : "=r"(ticket)
               : "l"(counter), "r"(last));
  return ticket;
}

__device__ inline uint4 load_relaxed(const uint4* source) {
  uint4 value;
  asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
               : "l"(source)
               : "memory");
  return value;
}

__device__ inline uint2 load_relaxed(const uint2* source) {
  uint2 value;
  asm volatile("ld.relaxed.gpu.global.v2.u32 {%0, %1}, [%2];"
               : "=r"(value.x), "=r"(value.y)
               : "l"(source)
               : "memory");
  return value;
}

__device__ inline void store_relaxed(uint4* destination, uint4 value) {
  asm volatile("st.relaxed.gpu.global.v4.u32 [%0], {%1, %2, %3, %4};"
               :
               : "l"(destination), "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w)
               : "memory");
}

}  // namespace ptx
