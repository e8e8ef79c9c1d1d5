// The CPU executor's emulation of kernels/include/ptx/warp.cuh.
#pragma once
#include "../executor.h"

namespace ptx {

inline int warp_index() { return threadIdx.x / 32; }

template <typename Value>
Value held(Value value) {
  return value;
}

inline int held_by_lane(int value) { return value; }

inline bool elect_one() {
  executor::exchange(~0u, nullptr, 0);
  return executor::lane_index() == 0;
}

inline void pause(uint32_t) {}

template <int Count>
void shrink_registers() {}
template <int Count>
void grow_registers() {}

}  // namespace ptx
