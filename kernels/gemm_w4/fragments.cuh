// The packed weights: each stage as the registers of wgmma's first operand will hold it.
#pragma once
#include "decode.cuh"

constexpr int kStepDepth = 128;  // The elements of K in a step, which are two boxes of x.
constexpr int kStepGroups = kStepDepth / kGroup;

// What one warp reads of one stage: 16 rows. Lane l has rows l / 4 and that plus 8, and the two
// 16-bit halves of a scale's word, or the two bytes of a zero point's, belong to those.
struct alignas(16) Fragments {
  uint4 words[2][32];  // For each box, and each lane. A word is its share of 16 steps of k.
  uint32_t scales[kStepGroups][8];
#if RIDGEPOINT_ZERO_POINTS
  uint16_t zeros[kStepGroups][8];
#endif

  // For row `quad` if `half` is 0, and else for that plus 8.
  __device__ Decoder decoder(int group, int quad, int half) const {
    const uint32_t scale = __byte_perm(scales[group][quad], 0, half ? 0x3232 : 0x1010);
#if RIDGEPOINT_ZERO_POINTS
    return {scale, __byte_perm(zeros[group][quad], 0, half ? 0x4141 : 0x4040)};
#else
    return {scale, kMiddle * 0x10001u};
#endif
  }

  // The same row's scale, where a stage is one group.
  __device__ float wide_scale(int quad, int half) const {
    const uint32_t both = scales[0][quad];
    if (std::is_same_v<Scale, bf16>) return __uint_as_float(half ? both & 0xFFFF0000 : both << 16);
    return bits_of<Scale>(static_cast<uint16_t>(both >> 16 * half));
  }
};

// A block of one warp writes one Fragments. The layout is [step][strip of 16 rows]. Beyond the
// weights' edges the scales are zero.
extern "C" __global__ void pack_weights(const Weights w, Fragments* packed) {
  const int each_step = gridDim.x / ((w.k - 1) / kStepDepth + 1);
  const int lane = threadIdx.x, left = blockIdx.x / each_step * kStepDepth;
  const int64_t top = static_cast<int64_t>(blockIdx.x % each_step) * 16;
  const auto is_inside = [&](int64_t row, int k) { return row < w.n && k < w.k; };
  Fragments& to = packed[blockIdx.x];

  for (int box = 0; box < 2; ++box) {
    uint32_t words[4] = {};
    for (int i = 0; i < 32; ++i) {
      // Register r of an instruction takes nibbles r and r + 4: see ptx::mma for its place.
      const int slice = i / 8, nibble = i % 8, r = nibble % 4;
      const int64_t row = top + lane / 4 + r % 2 * 8;
      const int k = left + 64 * box + 16 * slice + r / 2 * 8 + lane % 4 * 2 + nibble / 4;
      const uint32_t bits = is_inside(row, k) ? w.bits(row, k) : 0;
      words[slice] |= bits << 4 * nibble;
    }
    to.words[box][lane] = {words[0], words[1], words[2], words[3]};
  }
  if (lane >= 8 * kStepGroups) return;
  uint32_t scales = 0, zeros = 0;
  for (int half = 0; half < 2; ++half) {
    const int64_t row = top + lane % 8 + 8 * half;
    const int k = left + lane / 8 * kGroup;
    if (!is_inside(row, k)) continue;
    scales |= uint32_t{bits_of<uint16_t>(w.scale(row, k))} << 16 * half;
    zeros |= w.zero(row, k) << 8 * half;
  }
  to.scales[lane / 8][lane % 8] = scales;
#if RIDGEPOINT_ZERO_POINTS
  to.zeros[lane / 8][lane % 8] = zeros;
#endif
}
