// Turns 4-bit weights into 16-bit ones, two at a time and with no conversion instruction. Either
// nibble of a byte is masked where it lies, and an FMA then centres it, so a word needs one shift.
//
// In fp16, a nibble in the lowest eight bits of 1024 is added to that number. No normal number of
// bf16 has eight such bits, but its subnormals do, and an FMA takes those at full speed.
#pragma once
#include <common/bits.cuh>
#include <ptx/math.cuh>
#include <type_traits>

#include "problem.cuh"

constexpr bool kIsBf16 = std::is_same_v<Value, bf16>;
using ValuePair = std::conditional_t<kIsBf16, __nv_bfloat162, __half2>;

// For one group of one row.
struct Decoder {
  // The largest factor of bf16 brings its least subnormal only up to one over this.
  static constexpr float kUnits = kIsBf16 ? 64 : 1;
  static constexpr uint32_t kBase = kIsBf16 ? 0 : 0x64006400;
  uint32_t scale, zero;  // Each in both halves.

  __device__ static ValuePair twice(float value) {
    return {static_cast<Value>(value), static_cast<Value>(value)};
  }

  // Nibbles i and i + 4 of a word, less the zero point, over kUnits. That is exact.
  __device__ uint32_t unscaled_pair(uint32_t word, int i) const {
    const bool is_high = i % 2;
    const uint32_t raised =
        ptx::and_or(word >> i / 2 * 8, is_high ? 0x00F000F0 : 0x000F000F, kBase);
    const float factor = kIsBf16 ? 0x1p127f : 1, shrink = is_high ? 1 / 16.0f : 1;
    const float base = kIsBf16 ? 0 : 1024 - 1024 * shrink;
    const ValuePair offset =
        kHasZeros ? __hfma2(bits_of<ValuePair>(zero | kBase), twice(-factor), twice(base))
                  : twice(kIsBf16 ? -kMiddle / kUnits : base - 1024 - kMiddle);
    return bits_of<uint32_t>(__hfma2(bits_of<ValuePair>(raised), twice(factor * shrink), offset));
  }

  // The weights themselves, rounded once. A scale of fp16 is the exact sum of two of bf16.
  __device__ uint32_t pair(uint32_t word, int i) const {
    const auto centred = bits_of<ValuePair>(unscaled_pair(word, i));
    if constexpr (std::is_same_v<Scale, Value>) {
      const auto both = bits_of<ValuePair>(scale);
      return bits_of<uint32_t>(__hmul2(centred, kIsBf16 ? __hmul2(both, twice(kUnits)) : both));
    } else {
      const float wide = kUnits * float{bits_of<Scale>(static_cast<uint16_t>(scale))};
      const Value high = wide, low = wide - static_cast<float>(high);
      const ValuePair rest = __hmul2(centred, ValuePair{low, low});
      return bits_of<uint32_t>(__hfma2(centred, ValuePair{high, high}, rest));
    }
  }
};
