// Draws and restores operands on the device, and takes fingerprints of buffers to see what a kernel
// changed.
#include <math.h>
#include <stdint.h>

#include <formats.cuh>
#include <type_traits>

#include "compare.cuh"

// A bijection in which every input bit moves every output bit, and zero stays zero.
__device__ inline uint64_t scramble(uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ull;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBull;
  return bits ^ bits >> 31;
}

constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15ull;

// In the order of spec/buffers.py's Law.
enum Law : int {
  kNormal,
  kUniform,
  kSparseIntegers,
  kPowersOfTwo,
  kLogNormal,
  kIndices,
  kEdgeIndices,
  kExtremeRows,
  kWholeNumbers
};

struct Draw {
  uint64_t seed;
  int64_t offset;  // The first element's place in the sequence of that seed.
  int64_t count;   // Elements in one copy.
  int64_t stride;  // Bytes from one copy to the next.
  int64_t columns;
  Law law;
  double a, b;
};

// Two numbers between 0 and 1.
__device__ inline float2 uniforms(uint64_t bits) {
  return {((bits >> 41) + 0.5f) / (1 << 23), (bits & 0xFFFFFF) / float{1 << 24}};
}

__device__ inline float normal(uint64_t bits) {
  return sqrtf(-2 * logf(uniforms(bits).x)) * cosf(6.2831853f * uniforms(bits).y);
}

__device__ inline float sample(const Draw& draw, uint64_t bits) {
  const float u = uniforms(bits).x, v = uniforms(bits).y, a = draw.a, b = draw.b;
  if (draw.law == kNormal) return a + b * normal(bits);
  if (draw.law == kLogNormal) return expf(a + b * normal(bits));
  if (draw.law == kUniform) return a + (b - a) * u;
  if (draw.law == kPowersOfTwo) return ldexpf(1, a + floorf(v * (b - a + 1)));
  const float size = 1 + floorf(v * b);
  return u >= a ? 0 : bits >> 32 & 1 ? size : -size;
}

__device__ inline int64_t index(const Draw& draw, uint64_t bits) {
  if (draw.law == kWholeNumbers) return int64_t(draw.a) + bits % uint64_t(draw.b - draw.a + 1);
  const int64_t count = draw.a, any = (bits >> 4) % count;
  // The last of these is in range if it is cut to 32 bits.
  const int64_t edges[] = {0,  0,     count - 1,        count - 1, int64_t(draw.b), int64_t(draw.b),
                           -1, count, any + (1ll << 32)};
  return draw.law == kEdgeIndices && bits % 16 < 9 ? edges[bits % 16] : any;
}

template <typename Element>
__device__ inline Element extreme(const Draw& draw, uint64_t bits, uint64_t row_bits) {
  const float plain = draw.a * normal(bits), far = draw.b,
              lowest = std::is_same_v<Element, fp16> ? -65504 : -3.38e38f;
  const int pick = bits >> 24 & 3;
  const float rows[] = {plain,
                        plain + far,
                        plain - far,
                        pick ? -INFINITY : plain,
                        pick ? lowest : plain,
                        pick == 0   ? far
                        : pick == 1 ? -far
                        : pick == 2 ? -INFINITY
                                    : plain,
                        -INFINITY};
  return static_cast<Element>(rows[row_bits % 7]);
}

struct NibblePair {
  uint8_t bits;
};

// blockIdx.y is the copy. Even copies hold one set of values and odd copies another.
template <typename Element>
__device__ inline void draw_copy(uint8_t* first_copy, const Draw& draw) {
  auto* const elements = reinterpret_cast<Element*>(first_copy + blockIdx.y * draw.stride);
  const uint64_t origin = scramble(draw.seed + blockIdx.y % 2);
  const int64_t threads = static_cast<int64_t>(gridDim.x) * blockDim.x;
  for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < draw.count; i += threads) {
    const uint64_t bits = scramble(origin + (draw.offset + i) * kGoldenRatio);
    if constexpr (std::is_integral_v<Element>) {
      elements[i] = index(draw, bits);
    } else if constexpr (std::is_same_v<Element, NibblePair>) {
      elements[i].bits = index(draw, bits) % 16 | index(draw, scramble(bits)) % 16 << 4;
    } else if constexpr (std::is_same_v<Element, double>) {
      // The factor fills the bits that a float lacks, so that a kernel which drops them shows.
      elements[i] = sample(draw, bits) * (1 - uniforms(scramble(bits)).x * 0x1p-24);
    } else if (draw.law == kExtremeRows) {
      elements[i] = extreme<Element>(draw, bits, scramble(origin - i / draw.columns));
    } else {
      elements[i] = static_cast<Element>(sample(draw, bits));
    }
  }
}

#define DEFINE_DRAW(NAME, ELEMENT)                                         \
  extern "C" __global__ void draw_##NAME(uint8_t* first_copy, Draw draw) { \
    draw_copy<ELEMENT>(first_copy, draw);                                  \
  }

DEFINE_DRAW(e4m3, e4m3)
DEFINE_DRAW(e5m2, e5m2)
DEFINE_DRAW(bf16, bf16)
DEFINE_DRAW(fp16, fp16)
DEFINE_DRAW(fp32, float)
DEFINE_DRAW(fp64, double)
DEFINE_DRAW(u4, NibblePair)
DEFINE_DRAW(bool, uint8_t)
DEFINE_DRAW(u8, uint8_t)
DEFINE_DRAW(i8, int8_t)
DEFINE_DRAW(i16, int16_t)
DEFINE_DRAW(u32, uint32_t)
DEFINE_DRAW(i32, int32_t)
DEFINE_DRAW(i64, int64_t)

// Resets copy blockIdx.y to its initial values. The last 16-byte vector may reach into the guard
// bands, which are the same in both allocations.
extern "C" __global__ void restore(uint4* first_copy, const uint4* first_start, int64_t pieces,
                                   int64_t stride) {
  uint4* const to = first_copy + blockIdx.y * (stride / 16);
  const uint4* const from = first_start + blockIdx.y % 2 * (stride / 16);
  const int64_t threads = static_cast<int64_t>(gridDim.x) * blockDim.x;
  for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < pieces; i += threads) to[i] = from[i];
}

// An allocation is a guard band, then each copy followed by another band. blockIdx.y counts these
// regions, and adds to its own entry of `sums`. A region of zeros has the fingerprint zero.
extern "C" __global__ void fingerprint(const uint8_t* allocation, int64_t guard, int64_t bytes,
                                       int64_t stride, unsigned long long* sums) {
  const int64_t copy = guard + blockIdx.y / 2 * stride;  // The copy at or after this region.
  const bool is_band = blockIdx.y % 2 == 0;
  const int64_t begin = !is_band ? copy : blockIdx.y == 0 ? 0 : copy - stride + bytes;
  const int64_t end = is_band ? copy : copy + bytes;

  uint64_t sum = 0;
  const int64_t threads = static_cast<int64_t>(gridDim.x) * blockDim.x;
  const int64_t first = begin / 8;
#pragma unroll 4
  for (int64_t i = first + blockIdx.x * blockDim.x + threadIdx.x; 8 * i < end; i += threads) {
    uint64_t word = reinterpret_cast<const uint64_t*>(allocation)[i];
    if (8 * i < begin) word &= ~0ull << 8 * (begin - 8 * i);
    if (8 * i + 8 > end) word &= ~0ull >> 8 * (8 * i + 8 - end);
    sum += scramble(scramble(word) * (2 * (i - first) + 1));
  }
  if (blockDim.x % 32 == 0) {  // Atomics on one word take turns, so a warp makes only one.
    for (int lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(~0u, sum, lanes);
    if (threadIdx.x % 32) return;
  }
  if (sum != 0) atomicAdd(sums + blockIdx.y, static_cast<unsigned long long>(sum));
}
