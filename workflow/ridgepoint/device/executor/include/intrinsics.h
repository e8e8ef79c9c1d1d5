// CUDA's built-in functions that involve only the calling thread. Approximations are exact here.
#pragma once
#include <math.h>
#include <stdint.h>

#define EXECUTOR_LOAD(NAME)  \
  template <typename T>      \
  T NAME(const T* pointer) { \
    return *pointer;         \
  }
#define EXECUTOR_STORE(NAME)                  \
  template <typename T, typename Value>       \
  void NAME(T* pointer, const Value& value) { \
    *pointer = value;                         \
  }
EXECUTOR_LOAD(__ldg)
EXECUTOR_LOAD(__ldca)
EXECUTOR_LOAD(__ldcg)
EXECUTOR_LOAD(__ldcs)
EXECUTOR_LOAD(__ldcv)
EXECUTOR_LOAD(__ldlu)
EXECUTOR_STORE(__stcg)
EXECUTOR_STORE(__stcs)
EXECUTOR_STORE(__stwb)
EXECUTOR_STORE(__stwt)

// As with fminf, a NaN loses to a number.
template <typename A, typename B>
auto min(A a, B b) {
  return b < a || a != a ? b : a;
}
template <typename A, typename B>
auto max(A a, B b) {
  return a < b || a != a ? b : a;
}

#define EXECUTOR_BITS(NAME, TO, FROM)          \
  inline TO NAME(FROM from) {                  \
    TO to;                                     \
    __builtin_memcpy(&to, &from, sizeof from); \
    return to;                                 \
  }
EXECUTOR_BITS(__uint_as_float, float, unsigned)
EXECUTOR_BITS(__int_as_float, float, int)
EXECUTOR_BITS(__float_as_uint, unsigned, float)
EXECUTOR_BITS(__float_as_int, int, float)
EXECUTOR_BITS(__longlong_as_double, double, long long)
EXECUTOR_BITS(__double_as_longlong, long long, double)

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __ffsll(long long bits) { return __builtin_ffsll(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __clzll(long long bits) { return bits ? __builtin_clzll(bits) : 64; }
inline unsigned __brev(unsigned bits) {
  unsigned reversed = 0;
  for (int i = 0; i < 32; ++i) reversed |= (bits >> i & 1) << (31 - i);
  return reversed;
}
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t{a} * b >> 32; }
inline int __mulhi(int a, int b) { return int64_t{a} * b >> 32; }
inline int __mul24(int a, int b) { return (a << 8 >> 8) * (b << 8 >> 8); }
inline unsigned __umul24(unsigned a, unsigned b) { return (a & 0xFFFFFF) * (b & 0xFFFFFF); }
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) {
  return (uint64_t{high} << 32 | low) << (by & 31) >> 32;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) {
  return (uint64_t{high} << 32 | low) >> (by & 31);
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (picks >> 4 * i & 7) & 0xFF) << 8 * i;
  return result;
}
inline int __dp4a(int a, int b, int sum) {
  for (int i = 0; i < 32; i += 8) sum += int8_t(a >> i) * int8_t(b >> i);
  return sum;
}
inline unsigned __dp4a(unsigned a, unsigned b, unsigned sum) {
  for (int i = 0; i < 32; i += 8) sum += uint8_t(a >> i) * uint8_t(b >> i);
  return sum;
}

// The C library declares these names for itself.
#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __powf powf
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __tanhf tanhf
#define __sincosf sincosf
#define rsqrtf(x) (1 / sqrtf(x))
#define rsqrt(x) (1 / sqrt(x))

inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fdividef(float a, float b) { return a / b; }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fsqrt_rn(float x) { return sqrtf(x); }
inline float __frsqrt_rn(float x) { return 1 / sqrt(double{x}); }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline float normcdff(float x) { return erfc(-x * M_SQRT1_2) / 2; }
inline float __int2float_rn(int x) { return x; }
inline float __uint2float_rn(unsigned x) { return x; }
inline int __float2int_rz(float x) { return x != x ? 0 : fmin(fmax(x, INT32_MIN), INT32_MAX); }
inline int __float2int_rn(float x) { return __float2int_rz(nearbyintf(x)); }
inline int __float2int_rd(float x) { return __float2int_rz(floorf(x)); }
inline int __float2int_ru(float x) { return __float2int_rz(ceilf(x)); }

// For fp16 and bf16, whose headers have these only for the card.
template <typename T>
T __hfma(T a, T b, T c) {
  return T(double{float(a)} * float(b) + float(c));
}
template <typename Pair>
Pair __hfma2(Pair a, Pair b, Pair c) {
  return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)};
}
#define EXECUTOR_NARROW(NAME, RESULT)          \
  template <typename T>                        \
  T h##NAME(T value) {                         \
    const float x = value;                     \
    return T(RESULT);                          \
  }                                            \
  template <typename Pair>                     \
  Pair h2##NAME(Pair pair) {                   \
    return {h##NAME(pair.x), h##NAME(pair.y)}; \
  }
EXECUTOR_NARROW(exp, expf(x))
EXECUTOR_NARROW(exp2, exp2f(x))
EXECUTOR_NARROW(log, logf(x))
EXECUTOR_NARROW(sqrt, sqrtf(x))
EXECUTOR_NARROW(rsqrt, 1 / sqrtf(x))
EXECUTOR_NARROW(rcp, 1 / x)
EXECUTOR_NARROW(tanh, tanhf(x))
