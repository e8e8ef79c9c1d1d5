// Turns 4-bit weights into 16-bit ones, two at a time and with no conversion instruction. Set into
// the lowest bits of 128 in bf16, or of 1024 in fp16, a nibble is simply added to that number.
#pragma once
#include <common/bits.cuh>
#include <ptx/math.cuh>
#include <type_traits>

#include "problem.cuh"

using ValuePair = std::conditional_t<std::is_same_v<Value, bf16>, __nv_bfloat162, __half2>;

// For one group of one row.
struct Decoder {
  static constexpr uint32_t kBase = std::is_same_v<Value, bf16> ? 0x43004300 : 0x64006400;
  uint32_t scale, zero;  // Each in both halves.

  // Nibbles i and i + 4 of a word, less the zero point. That is exact.
  __device__ uint32_t unscaled_pair(uint32_t word, int i) const {
    const auto raised = bits_of<ValuePair>(ptx::and_or(word >> 4 * i, 0x000F000F, kBase));
    return bits_of<uint32_t>(__hsub2(raised, bits_of<ValuePair>(zero | kBase)));
  }

  __device__ float wide_scale() const { return bits_of<Scale>(static_cast<uint16_t>(scale)); }

  // The same times the scale, rounded once. A scale of fp16 is the exact sum of two of bf16.
  __device__ uint32_t pair(uint32_t word, int i) const {
    const auto centred = bits_of<ValuePair>(unscaled_pair(word, i));
    if constexpr (std::is_same_v<Scale, Value>) {
      return bits_of<uint32_t>(__hmul2(centred, bits_of<ValuePair>(scale)));
    } else {
      const Value high = wide_scale(), low = wide_scale() - static_cast<float>(high);
      const ValuePair rest = __hmul2(centred, ValuePair{low, low});
      return bits_of<uint32_t>(__hfma2(centred, ValuePair{high, high}, rest));
    }
  }
};
