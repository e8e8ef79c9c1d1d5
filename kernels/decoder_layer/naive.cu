// The stages in FP32, with no activation quantised.
// Limit: each row of x reads all weights again, and each query head the cache.
#include <common/activations.cuh>

using Real = float;
using Number = float;
using activations::silu;

__device__ inline float value_of(float v) { return v; }
__device__ inline float rounded(float v) { return v; }
__device__ inline float as_operand(float v) { return v; }
__device__ inline float as_cached(float v) { return v; }
__device__ inline float exponential(float v) { return expf(v); }
__device__ inline float inverse(float v) { return 1 / v; }
__device__ inline float warp_sum(float v) {
  for (int by = 16; by > 0; by /= 2) v += __shfl_xor_sync(~0u, v, by);
  return v;
}

#include "stages.cuh"

extern "C" __global__ void write_cache(const Problem p, const float* heads, const float* scale,
                                       Cached* cache) {
  write_head(p, heads, scale,
             [&](int64_t at, float value) { cache[at] = static_cast<Cached>(value); });
}

extern "C" __global__ void write_y(const float* from, int columns, Value* y) {
  for (int i = threadIdx.x; i < columns; i += 32)
    y[start_of_row(columns) + i] = static_cast<Value>(from[start_of_row(columns) + i]);
}
