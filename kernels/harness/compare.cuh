// Compares every element of an output with its reference, where both are too large to download.
// measure/checking/compare.py does the same on the host.
#pragma once
#include <math.h>
#include <stdint.h>

#include <common/bits.cuh>
#include <formats.cuh>

struct Bound {
  double relative, least, share, overflow;
  int exact;  // The reference is rounded to the output's type, and no error is allowed.
};

// The bits of a non-negative float sort as its value does, so integer atomics find the largest.
struct Findings {
  unsigned long long largest_error;  // A double.
  unsigned long long worst;  // The error over its bound as a float, above the element's index.
  unsigned long long bad;
  unsigned long long reach[4];  // The extent of the bad elements: ~top, bottom, ~left, right.
  unsigned long long least_tolerance;  // A double: the least share under which none would be bad.
};

template <typename Element>
__device__ inline void compare(const Element* output, const double* value, const double* magnitude,
                               int64_t count, int64_t columns, Bound bound, Findings* all) {
  using Bits = unsigned long long;
  Findings mine{};
  const int64_t threads = static_cast<int64_t>(gridDim.x) * blockDim.x;
  for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += threads) {
    const double found = static_cast<float>(output[i]);
    double expected = value[i], rounding = 0, allowed = 0;
    if (bound.exact) {
      expected = static_cast<float>(static_cast<Element>(static_cast<float>(expected)));
    } else {
      rounding = fmax(bound.relative * fabs(expected), bound.least);
      allowed = rounding + bound.share * fabs(magnitude[i]);
    }
    if (found == expected) continue;
    double error = fabs(found - expected);
    // An infinity, or e4m3's largest value, stands for any value that overflows to it.
    if (fabs(found) == (sizeof(Element) == 1 ? 448 : INFINITY)) {
      error = fmin(error, fmax(bound.overflow - (found < 0 ? -expected : expected), 0.0));
      if (error == 0) continue;
    }
    double ratio = error / allowed;
    if (isnan(error)) error = INFINITY;
    if (isnan(ratio)) ratio = INFINITY;
    mine.largest_error = max(mine.largest_error, bits_of<Bits>(error));
    mine.worst = max(mine.worst, Bits{bits_of<uint32_t>(static_cast<float>(ratio))} << 32 | i);
    if (ratio <= 1) continue;
    ++mine.bad;
    const double share = isinf(ratio) ? INFINITY : (error - rounding) / magnitude[i];
    mine.least_tolerance = max(mine.least_tolerance, bits_of<Bits>(share));
    const Bits row = i / columns, column = i % columns, reach[] = {~row, row, ~column, column};
    for (int side = 0; side < 4; ++side) mine.reach[side] = max(mine.reach[side], reach[side]);
  }
  if (mine.largest_error > all->largest_error) atomicMax(&all->largest_error, mine.largest_error);
  if (mine.worst > all->worst) atomicMax(&all->worst, mine.worst);
  if (mine.bad == 0) return;
  atomicAdd(&all->bad, mine.bad);
  atomicMax(&all->least_tolerance, mine.least_tolerance);
  for (int side = 0; side < 4; ++side) atomicMax(all->reach + side, mine.reach[side]);
}

#define DEFINE_COMPARE(ELEMENT)                                                               \
  extern "C" __global__ void compare_##ELEMENT(const ELEMENT* output, const double* value,    \
                                               const double* magnitude, int64_t count,        \
                                               int64_t columns, Bound bound, Findings* all) { \
    compare(output, value, magnitude, count, columns, bound, all);                            \
  }

DEFINE_COMPARE(e4m3)
DEFINE_COMPARE(bf16)
DEFINE_COMPARE(fp16)
DEFINE_COMPARE(fp32)
