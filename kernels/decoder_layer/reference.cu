// The FP64 reference for shapes too large for NumPy. reference.py explains the noise.
#include <paged_attention/problem.cuh>

using Real = double;

struct Number {
  double value, variance;
};

constexpr double kTolerance = 0x1p-8, kDeviations = 5;
constexpr double kFp8Rounding = 0x1p-8 / 3, kRounding = 0x1p-16 / 3;

__device__ inline Number operator+(Number a, Number b) {
  return {a.value + b.value, a.variance + b.variance};
}
__device__ inline Number operator*(Number a, Number b) {
  return {a.value * b.value,
          a.variance * (b.value * b.value + b.variance) + a.value * a.value * b.variance};
}
__device__ inline double value_of(Number a) { return a.value; }
__device__ inline Number rounded(Number a, double variance = kRounding) {
  return {a.value, a.variance + variance * a.value * a.value};
}
__device__ inline Number as_cached(Number a) { return rounded(a, kIsFp8 ? kFp8Rounding : 0); }
__device__ inline Number as_operand(Number a);
__device__ inline Number exponential(Number a) {
  return {exp(a.value), exp(2 * a.value) * a.variance};
}
__device__ inline Number inverse(Number a) { return {1 / a.value, a.variance / pow(a.value, 4.0)}; }
__device__ inline Number silu(Number a) {
  const double share = 1 / (1 + exp(-a.value)), slope = share * (1 + a.value * (1 - share));
  const double curvature = fabs(a.value) < 16 + 8 * sqrt(a.variance) ? a.variance / 4 : 0;
  return {a.value * share, (slope * slope + curvature) * a.variance};
}
__device__ inline Number warp_sum(Number a) {
  for (int by = 16; by > 0; by /= 2) {
    a = a + Number{__shfl_xor_sync(~0u, a.value, by), __shfl_xor_sync(~0u, a.variance, by)};
  }
  return a;
}

#include "stages.cuh"

__device__ inline Number as_operand(Number a) {
  if (kFormat == Format::w4) return rounded(a, 2 * kRounding);
  int exponent;
  const bool is_kept = fabs(fabs(frexp(a.value, &exponent)) - 0.75) > 0.25 - 0x1p-17;
  return rounded(a, is_kept ? kRounding : kFp8Rounding);
}

__device__ inline double magnitude_of(Number a) {
  return fabs(a.value) + kDeviations / kTolerance * sqrt(a.variance);
}

extern "C" __global__ void copy_cache(const Cached* cache, int64_t count, double* value,
                                      double* magnitude) {
  for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    value[i] = float{cache[i]}, magnitude[i] = 0;
  }
}

extern "C" __global__ void write_cache(const Problem p, const Number* heads, const float* scale,
                                       double* value, double* magnitude) {
  write_head(p, heads, scale, [&](int64_t at, Number cached) {
    value[at] = kIsFp8 ? fmin(448.0, fmax(-448.0, cached.value)) : cached.value;
    magnitude[at] = magnitude_of(cached);
  });
}

extern "C" __global__ void write_y(const Number* from, int columns, double* value,
                                   double* magnitude) {
  for (int64_t i = start_of_row(columns) + threadIdx.x; i < start_of_row(columns) + columns;
       i += 32) {
    value[i] = from[i].value, magnitude[i] = magnitude_of(from[i]);
  }
}
