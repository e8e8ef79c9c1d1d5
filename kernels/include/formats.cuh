// The number formats, by the names that options give them.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <stdint.h>

using e4m3 = __nv_fp8_e4m3;
using e5m2 = __nv_fp8_e5m2;
using bf16 = __nv_bfloat16;
using fp16 = __half;
using fp32 = float;

// Rounds two values and packs them into 16 bits each. FP8 saturates, and takes the low byte of its
// 16 bits.
__device__ inline uint32_t round_pair(bf16*, float low, float high) {
  const __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
  return pair.x | static_cast<uint32_t>(pair.y) << 16;
}

__device__ inline uint32_t round_pair(fp16*, float low, float high) {
  const __half2_raw pair = __floats2half2_rn(low, high);
  return pair.x | static_cast<uint32_t>(pair.y) << 16;
}

__device__ inline uint32_t round_pair(e4m3*, float low, float high) {
  return __byte_perm(__nv_cvt_float2_to_fp8x2({low, high}, __NV_SATFINITE, __NV_E4M3), 0, 0x4140);
}

// A tag that selects the overload of an instruction for two operand types.
template <typename A, typename B>
struct Formats {};

#define FOR_EACH_FP8_PAIR(DO) DO(e4m3, e4m3) DO(e4m3, e5m2) DO(e5m2, e4m3) DO(e5m2, e5m2)
