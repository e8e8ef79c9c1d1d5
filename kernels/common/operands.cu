// Draws operands on the device, and takes fingerprints of buffers to see what a kernel changed.
#include <stdint.h>

#include <formats.cuh>

// A bijection in which every input bit moves every output bit, and zero stays zero.
__device__ inline uint64_t scramble(uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ull;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBull;
  return bits ^ bits >> 31;
}

constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15ull;

// In the order of plan/buffers.py's Law.
enum Law : int { kNormal, kUniform, kSparseIntegers, kPowersOfTwo };

struct Draw {
  uint64_t seed;
  int64_t count;   // Elements in one copy.
  int64_t stride;  // Bytes from one copy to the next.
  Law law;
  float a, b;
};

__device__ inline float sample(const Draw& draw, uint64_t bits) {
  const float u = ((bits >> 41) + 0.5f) / (1 << 23), v = (bits & 0xFFFFFF) / float{1 << 24};
  if (draw.law == kNormal) return draw.a + draw.b * sqrtf(-2 * logf(u)) * cosf(6.2831853f * v);
  if (draw.law == kUniform) return draw.a + (draw.b - draw.a) * u;
  if (draw.law == kPowersOfTwo) return ldexpf(1, draw.a + floorf(v * (draw.b - draw.a + 1)));
  const float size = 1 + floorf(v * draw.b);
  return u >= draw.a ? 0 : bits >> 32 & 1 ? size : -size;
}

// blockIdx.y is the copy. Even copies hold one set of values and odd copies another.
template <typename Element>
__device__ inline void draw_copy(uint8_t* first_copy, const Draw& draw) {
  auto* const elements = reinterpret_cast<Element*>(first_copy + blockIdx.y * draw.stride);
  const uint64_t origin = scramble(draw.seed + blockIdx.y % 2);
  const int64_t threads = static_cast<int64_t>(gridDim.x) * blockDim.x;
  for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < draw.count; i += threads) {
    elements[i] = static_cast<Element>(sample(draw, scramble(origin + i * kGoldenRatio)));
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
  for (int64_t i = first + blockIdx.x * blockDim.x + threadIdx.x; 8 * i < end; i += threads) {
    uint64_t word = reinterpret_cast<const uint64_t*>(allocation)[i];
    if (8 * i < begin) word &= ~0ull << 8 * (begin - 8 * i);
    if (8 * i + 8 > end) word &= ~0ull >> 8 * (8 * i + 8 - end);
    sum += scramble(scramble(word) * (2 * (i - first) + 1));
  }
  if (sum != 0) atomicAdd(sums + blockIdx.y, static_cast<unsigned long long>(sum));
}
