// A value's bits, as another type.
#pragma once
#include <stdint.h>
#include <string.h>

template <typename To, typename From>
__device__ inline To bits_of(From value) {
  To bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

// The bits of a magnitude sort as it does, with NaN on top.
__device__ inline uint32_t magnitude_bits(float value) {
  return __float_as_uint(value) & 0x7FFFFFFF;
}
