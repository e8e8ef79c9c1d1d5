// Ways to tell the compiler what is the same across a warp. Barrier and copy instructions take
// warp-wide operands, and where the compiler is unsure it wraps each in a loop over the lanes.
#pragma once
#include <stdint.h>

namespace ptx {

__device__ inline int warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

// A value that is the same in all lanes, in a register. Left to itself, the compiler reads a
// parameter or works out an address of shared memory again in each step of a loop, and waits for
// it.
__device__ inline int held(int value) { return __shfl_sync(~0u, value + threadIdx.x % 32, 0); }
// The same for a value that differs from lane to lane.
__device__ inline int held_by_lane(int value) { return __shfl_sync(~0u, value, threadIdx.x % 32); }
template <typename Element>
__device__ inline Element* held(Element* in_shared) {
  const uint32_t address = held(__cvta_generic_to_shared(in_shared));
  return static_cast<Element*>(__cvta_shared_to_generic(address));
}

// The whole warp calls this. It is true in one lane, the same each time.
__device__ inline bool elect_one() {
  uint32_t elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected != 0;
}

__device__ inline void pause(uint32_t cycles) {
  const uint32_t start = clock();
  while (static_cast<uint32_t>(clock()) - start < cycles) {
  }
}

// setmaxnreg: a whole warpgroup gives up registers, or waits to take those that another gave up.
template <int Count>
__device__ inline void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count>
__device__ inline void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

}  // namespace ptx
