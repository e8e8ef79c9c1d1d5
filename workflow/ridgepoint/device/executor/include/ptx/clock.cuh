// The CPU executor's emulation of kernels/include/ptx/clock.cuh.
#pragma once
#include <stdint.h>
#include <time.h>

namespace ptx {

inline uint64_t nanoseconds() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * uint64_t{1000000000} + now.tv_nsec;
}

inline uint64_t cycles() { return nanoseconds(); }

}  // namespace ptx
