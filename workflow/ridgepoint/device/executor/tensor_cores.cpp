// mma and wgmma, in plain FP32. A wgmma poisons its accumulator at once, and reads shared memory
// only when it is waited for.
#include <math.h>
#include <string.h>

#include <array>
#include <ptx/shared.cuh>

#include "machine.h"

namespace executor {
namespace {

constexpr int kDepth = 32;
using Row = std::array<float, kDepth>;

using Format = std::array<float, 256>;

// An exponent of all ones means infinity or NaN in e5m2, but in e4m3 only with a fraction of all
// ones.
Format fp8_values(int fraction_bits) {
  const int one = 1 << fraction_bits, bias = (64 >> fraction_bits) - 1;
  const int first_special = fraction_bits == 2 ? 124 : 127;
  Format values;
  for (int bits = 0; bits < 128; ++bits) {
    const int exponent = bits / one, significand = bits % one + (exponent ? one : 0);
    values[bits] = ldexpf(significand, std::max(exponent, 1) - bias - fraction_bits);
    if (bits >= first_special) values[bits] = bits == 124 ? INFINITY : NAN;
    values[128 + bits] = -values[bits];
  }
  return values;
}

const Format kFormats[2] = {fp8_values(3), fp8_values(2)};

float dot(const Row& a, const Row& b) {
  float sums[8] = {};  // Independent sums, which the compiler can vectorise.
  for (int k = 0; k < kDepth; k += 8) {
    for (int i = 0; i < 8; ++i) sums[i] += a[k + i] * b[k + i];
  }
  return sums[0] + sums[1] + sums[2] + sums[3] + sums[4] + sums[5] + sums[6] + sums[7];
}

Row shared_row(uint64_t descriptor, bool is_e5m2, int row) {
  const uint32_t mode = descriptor >> 62, swizzle_bytes = 256 >> mode;
  if (mode == 0) unsupported("wgmma on shared memory that is not swizzled");
  const uint32_t start = (descriptor & 0x3FFF) * 16, eight_rows = (descriptor >> 32 & 0x3FFF) * 16;
  const uint32_t address = start + row / 8 * eight_rows + row % 8 * swizzle_bytes;
  Row values;
  for (int k = 0; k < kDepth; k += 16) {
    const uint8_t* piece = ptx::dynamic_shared() + swizzle(address + k, swizzle_bytes);
    check_shared(piece, 16, 16);
    for (int i = 0; i < 16; ++i) values[k + i] = kFormats[is_e5m2][piece[i]];
  }
  return values;
}

void multiply(const Wgmma& wgmma, std::vector<float>& d) {
  const int top = thread->rank % 128 / 32 * 16 + lane_index() / 4;
  const Row a[2] = {shared_row(wgmma.a, wgmma.operands.a_is_e5m2, top),
                    shared_row(wgmma.a, wgmma.operands.a_is_e5m2, top + 8)};
  for (int group = 0; group < wgmma.count / 4; ++group) {
    for (int column = 0; column < 2; ++column) {
      const Row b =
          shared_row(wgmma.b, wgmma.operands.b_is_e5m2, 8 * group + lane_index() % 4 * 2 + column);
      for (int half = 0; half < 2; ++half) {
        float& sum = d[4 * group + 2 * half + column];
        sum = (wgmma.accumulate ? sum : 0) + dot(a[half], b);
      }
    }
  }
}

}  // namespace

void issue_wgmma(Operands operands, float* d, int count, uint64_t a, uint64_t b, bool accumulate) {
  if ((thread->rank | 127) >= int(thread->block->threads.size())) {
    fail("issues a wgmma, but is in no whole warpgroup");
  }
  thread->accumulators.try_emplace(d, d, d + count);
  memset(d, kPoison, count * sizeof *d);
  thread->wgmmas.push_back({operands, d, count, a, b, accumulate});
}

void finish_wgmma() {
  if (thread->committed_wgmmas != thread->wgmmas.size()) fail("waits for an uncommitted wgmma");
  switch_thread();
  for (const Wgmma& wgmma : thread->wgmmas) multiply(wgmma, thread->accumulators[wgmma.d]);
  for (const auto& [d, values] : thread->accumulators) std::copy(values.begin(), values.end(), d);
  thread->wgmmas.clear(), thread->accumulators.clear(), thread->committed_wgmmas = 0;
  exchange(~0u, nullptr, 0);  // On the card, a warp's share ends for all of its lanes at once.
}

void commit_wgmma() { thread->committed_wgmmas = thread->wgmmas.size(); }

void mma(Operands operands, float (&d)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
  const uint32_t words[6] = {a[0], a[1], a[2], a[3], b[0], b[1]};
  const Lanes& lanes = exchange(~0u, words, sizeof words);
  // Four lanes hold a row: its first half in one word of each, its second half in another.
  const auto row = [&](bool is_e5m2, int group, int first_word, int second_word) {
    Row values;
    for (int k = 0; k < kDepth; ++k) {
      const int word = k < 16 ? first_word : second_word;
      values[k] = kFormats[is_e5m2][lanes[4 * group + k % 16 / 4][4 * word + k % 4]];
    }
    return values;
  };
  for (int i = 0; i < 4; ++i) {
    d[i] += dot(row(operands.a_is_e5m2, lane_index() / 4, i / 2, i / 2 + 2),
                row(operands.b_is_e5m2, lane_index() % 4 * 2 + i % 2, 4, 5));
  }
}

}  // namespace executor
