// The arithmetic on eight neighbouring elements of a row. It has to be lean: with a division for
// each element, instructions and not memory would set the time.
#pragma once
#include "problem.cuh"

// Divides by a scale through its inverse. One correction makes the quotient correctly rounded, if
// the remainder is exact: for that, a tiny scale and its dividends are first raised alike.
struct Scale {
  float value, raise, divisor, inverse;

  __device__ Scale(uint32_t largest, const float* input_scale)
      : value(scale_for(largest, input_scale)),
        raise(value < 0x1p-60f ? 0x1p80f : 1),
        divisor(value == INFINITY ? 0 : value * raise),  // Else the correction would be NaN.
        inverse(1 / (value * raise)) {}

  __device__ float divide(float x) const {
    const float raised = x * raise, nearly = raised * inverse;
    return fmaf(-fmaf(nearly, divisor, -raised), inverse, nearly);  // A zero keeps its sign.
  }
};

// As words, 16-bit elements take half the registers.
struct alignas(16) Run {
  static constexpr int kPerWord = 4 / sizeof(Wide);
  using Bits = std::conditional_t<kPerWord == 1, uint32_t, uint16_t>;
  uint32_t words[8 / kPerWord];

  __device__ float operator[](int i) const {
    const uint32_t word = words[i / kPerWord];
    if (std::is_same_v<Wide, fp16>) return __half2float(__ushort_as_half(word >> i % 2 * 16));
    return __uint_as_float(kPerWord == 1 ? word : i % 2 ? word & 0xFFFF0000 : word << 16);
  }

  // The element must still be zero.
  __device__ void set(int i, const Wide* from) {
    const uint32_t bits = *reinterpret_cast<const Bits*>(from);
    words[i / kPerWord] |= bits << i % kPerWord * 16;
  }

  __device__ uint32_t largest() const {
    using Pair = std::conditional_t<std::is_same_v<Wide, fp16>, __half2, __nv_bfloat162>;
    const auto larger = [](uint32_t a, uint32_t b) {
      if (kPerWord == 1) return max(a & 0x7FFFFFFF, b & 0x7FFFFFFF);
      return bits_of<uint32_t>(__hmax2_nan(__habs2(bits_of<Pair>(a)), __habs2(bits_of<Pair>(b))));
    };
    Run found = *this;
#pragma unroll
    for (int i = 1; i < 8 / kPerWord; ++i) found.words[0] = larger(found.words[0], words[i]);
    return max(__float_as_uint(found[0]), __float_as_uint(found[kPerWord - 1]));
  }

  __device__ uint2 divided_by(Scale scale) const {
    constexpr auto kType = std::is_same_v<Narrow, e4m3> ? __NV_E4M3 : __NV_E5M2;
    const auto pair = [&](int i) -> uint32_t {
      const float2 quotients{scale.divide((*this)[i]), scale.divide((*this)[i + 1])};
      return __nv_cvt_float2_to_fp8x2(quotients, __NV_SATFINITE, kType);
    };
    return {pair(0) | pair(2) << 16, pair(4) | pair(6) << 16};
  }
};
