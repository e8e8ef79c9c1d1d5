// L2 eviction policies, and loads that carry one.
#pragma once
#include <stdint.h>

namespace ptx {

// Data that is read once should leave L2 first: it then displaces nothing that is used again.
// Other data gets no priority at all. With evict_normal, L2 serves far less to blocks that read the
// same lines.
__device__ inline uint64_t l2_policy(bool evict_first) {
  uint64_t first, unchanged;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(first));
  asm("createpolicy.fractional.L2::evict_unchanged.b64 %0;" : "=l"(unchanged));
  return evict_first ? first : unchanged;
}

// It only brings a line nearer, so it may come before the wait for the previous kernel.
__device__ inline void prefetch_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// The same for many bytes, by TMA. Both the address and the size are multiples of 16.
__device__ inline void prefetch_l2(const void* address, int bytes, uint64_t policy) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(address),
               "r"(bytes), "l"(policy)
               : "memory");
#endif
}

// Reads 16 bytes without keeping them in L1.
__device__ inline uint4 load_streaming(const uint4* source, uint64_t policy) {
  uint4 value;
  asm volatile("ld.global.L1::no_allocate.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
               : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
               : "l"(source), "l"(policy));
  return value;
}

__device__ inline float4 load_streaming(const float4* source, uint64_t policy) {
  const uint4 v = load_streaming(reinterpret_cast<const uint4*>(source), policy);
  return {__uint_as_float(v.x), __uint_as_float(v.y), __uint_as_float(v.z), __uint_as_float(v.w)};
}

}  // namespace ptx
