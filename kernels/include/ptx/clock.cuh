// The two clocks. The compiler moves no memory access across a reading.
#pragma once
#include <stdint.h>

namespace ptx {

// Exact, but each multiprocessor counts from a start of its own.
__device__ inline uint64_t cycles() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%clock64;" : "=l"(now) : : "memory");
  return now;
}

// The same on all multiprocessors, but it moves in steps of up to a microsecond.
__device__ inline uint64_t nanoseconds() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now) : : "memory");
  return now;
}

}  // namespace ptx
