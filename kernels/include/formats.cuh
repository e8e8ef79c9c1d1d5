// The number formats, by the names that options and PTX give them.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

using e4m3 = __nv_fp8_e4m3;
using e5m2 = __nv_fp8_e5m2;
using bf16 = __nv_bfloat16;
using fp16 = __half;
using fp32 = float;

// Picks an overload, where the values themselves are in registers or shared memory.
template <typename A, typename B>
struct Formats {};

#define FOR_EACH_FP8_PAIR(DO) DO(e4m3, e4m3) DO(e4m3, e5m2) DO(e5m2, e4m3) DO(e5m2, e5m2)
