// The CPU executor's emulation of kernels/include/ptx/cache.cuh.
#pragma once
#include "../executor.h"

namespace ptx {

inline uint64_t l2_policy(bool) { return 0; }
inline void prefetch_l2(const void*) {}
inline void prefetch_l2(const void*, int, uint64_t) {}
inline uint4 load_streaming(const uint4* source, uint64_t) { return *source; }
inline float4 load_streaming(const float4* source, uint64_t) { return *source; }

}  // namespace ptx
