// mma and wgmma, in plain FP32. A wgmma poisons its accumulator at once, and reads shared memory
// only when it is waited for.
#include <math.h>
#include <string.h>

#include <algorithm>
#include <array>
#include <ptx/shared.cuh>
#include <utility>

#include "machine.h"

namespace executor {
namespace {

constexpr int kDepth = 32;  // In bytes. A row of 16-bit values has a zero after each.
using Row = std::array<float, kDepth>;

// An exponent of all ones means infinity or NaN, but in e4m3 only NaN, with a fraction of all ones.
std::vector<float> values_of(int exponent_bits, int fraction_bits) {
  const int one = 1 << fraction_bits, sign = one << exponent_bits;
  const int bias = (1 << (exponent_bits - 1)) - 1, infinity = sign - one;
  std::vector<float> values(2 * sign);
  for (int bits = 0; bits < sign; ++bits) {
    const int exponent = bits / one, significand = bits % one + (exponent ? one : 0);
    values[bits] = ldexpf(significand, std::max(exponent, 1) - bias - fraction_bits);
    if (bits >= (exponent_bits == 4 ? sign - 1 : infinity)) {
      values[bits] = bits == infinity ? INFINITY : NAN;
    }
    values[sign + bits] = -values[bits];
  }
  return values;
}

const std::vector<float> kValues[] = {values_of(4, 3), values_of(5, 2), values_of(8, 7),
                                      values_of(5, 10)};

void decode(Format format, const uint8_t* bytes, int count, float* values) {
  const float* const table = kValues[format].data();
  if (format <= kE5m2) {
    for (int i = 0; i < count; ++i) values[i] = table[bytes[i]];
  } else {
    for (int i = 0; i < count; i += 2)
      values[i] = table[bytes[i] | bytes[i + 1] << 8], values[i + 1] = 0;
  }
}

float dot(const Row& a, const Row& b) {
  float sums[8] = {};  // Independent sums, which the compiler can vectorise.
  for (int k = 0; k < kDepth; k += 8) {
    for (int i = 0; i < 8; ++i) sums[i] += a[k + i] * b[k + i];
  }
  return sums[0] + sums[1] + sums[2] + sums[3] + sums[4] + sums[5] + sums[6] + sums[7];
}

Row shared_row(uint64_t descriptor, Format format, bool is_mn_major, int row) {
  const uint32_t mode = descriptor >> 62, swizzle_bytes = 256 >> mode;
  if (mode == 0) unsupported("wgmma on shared memory that is not swizzled");
  const auto field = [=](int shift) -> uint32_t { return (descriptor >> shift & 0x3FFF) * 16; };
  const uint32_t start = field(0), leading = field(16), eight_rows = field(32);
  const auto in_shared = [=](uint32_t line, uint32_t byte, int bytes) {
    const uint32_t address = start + line / 8 * eight_rows + line % 8 * swizzle_bytes + byte;
    const uint8_t* const piece = ptx::dynamic_shared() + swizzle(address, swizzle_bytes);
    check_shared(piece, bytes, bytes);
    return piece;
  };
  Row values;
  if (is_mn_major) {  // Each line of shared memory holds one k, of as many rows as fit the swizzle.
    if (format <= kE5m2) fail("transposes an operand of wgmma that is not of 16 bits");
    const uint32_t byte = 2 * row / swizzle_bytes * leading + 2 * row % swizzle_bytes;
    for (int k = 0; k < kDepth; k += 2) decode(format, in_shared(k / 2, byte, 2), 2, &values[k]);
  } else {
    for (int k = 0; k < kDepth; k += 16) decode(format, in_shared(row, k, 16), 16, &values[k]);
  }
  return values;
}

Row register_row(const Wgmma& wgmma, int half) {
  if (memcmp(wgmma.registers, wgmma.lane_registers[lane_index() % 4],
             sizeof wgmma.lane_registers[0])) {
    fail("changes the registers of a wgmma's operand before it has waited for that wgmma");
  }
  Row values;
  for (int k = 0; k < kDepth; k += 4) {
    const uint32_t& word = wgmma.lane_registers[k % 16 / 4][k / 16 * 2 + half];
    decode(wgmma.operands.a, reinterpret_cast<const uint8_t*>(&word), 4, &values[k]);
  }
  return values;
}

void multiply(const Wgmma& wgmma, std::vector<float>& d) {
  const Operands& operands = wgmma.operands;
  const int top = thread->rank % 128 / 32 * 16 + lane_index() / 4;
  const auto row = [&](int half) {
    if (wgmma.registers) return register_row(wgmma, half);
    return shared_row(wgmma.a, operands.a, operands.a_is_mn_major, top + 8 * half);
  };
  const Row a[2] = {row(0), row(1)};
  for (int group = 0; group < wgmma.count / 4; ++group) {
    for (int column = 0; column < 2; ++column) {
      const Row b = shared_row(wgmma.b, operands.b, operands.b_is_mn_major,
                               8 * group + lane_index() % 4 * 2 + column);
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

void issue_wgmma(Operands operands, float* d, int count, const uint32_t (&a)[4], uint64_t b,
                 bool accumulate) {
  const Lanes& lanes = exchange(~0u, a, sizeof a);
  issue_wgmma(operands, d, count, uint64_t{0}, b, accumulate);
  Wgmma& issued = thread->wgmmas.back();
  issued.registers = a;
  for (int i = 0; i < 4; ++i)
    memcpy(issued.lane_registers[i], &lanes[lane_index() / 4 * 4 + i][0], sizeof a);
}

// An accumulator gets its value back once no wgmma on it is in flight.
void finish_wgmma(bool leave_newest_group) {
  auto& wgmmas = thread->wgmmas;
  if (thread->committed_wgmmas != wgmmas.size()) fail("waits for an uncommitted wgmma");
  switch_thread();
  const size_t ending = leave_newest_group ? thread->newest_group : wgmmas.size();
  for (size_t i = 0; i < ending; ++i) multiply(wgmmas[i], thread->accumulators[wgmmas[i].d]);
  wgmmas.erase(wgmmas.begin(), wgmmas.begin() + ending);
  thread->committed_wgmmas = wgmmas.size(), thread->newest_group = 0;
  for (auto held = thread->accumulators.begin(); held != thread->accumulators.end();) {
    const auto uses_it = [&](const Wgmma& wgmma) { return wgmma.d == held->first; };
    if (std::any_of(wgmmas.begin(), wgmmas.end(), uses_it)) {
      ++held;
      continue;
    }
    std::copy(held->second.begin(), held->second.end(), held->first);
    held = thread->accumulators.erase(held);
  }
  exchange(~0u, nullptr, 0);  // On the card, a warp's share ends for all of its lanes at once.
}

void commit_wgmma() {
  thread->newest_group = std::exchange(thread->committed_wgmmas, thread->wgmmas.size());
}

void mma(Operands operands, float (&d)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
  const uint32_t words[6] = {a[0], a[1], a[2], a[3], b[0], b[1]};
  const Lanes& lanes = exchange(~0u, words, sizeof words);
  // Four lanes hold a row: its first half in one word of each, its second half in another.
  const auto row = [&](Format format, int group, int first_word, int second_word) {
    Row values;
    for (int k = 0; k < kDepth; k += 4) {
      const int word = k < 16 ? first_word : second_word;
      decode(format, &lanes[4 * group + k % 16 / 4][4 * word], 4, &values[k]);
    }
    return values;
  };
  for (int i = 0; i < 4; ++i) {
    d[i] += dot(row(operands.a, lane_index() / 4, i / 2, i / 2 + 2),
                row(operands.b, lane_index() % 4 * 2 + i % 2, 4, 5));
  }
}

}  // namespace executor

namespace ptx {

uint32_t transposed(uint32_t pair) {
  using namespace executor;
  const Lanes& lanes = exchange(~0u, &pair, sizeof pair);
  const int column = lane_index() / 4, row = lane_index() % 4 * 2;
  for (int i = 0; i < 2; ++i) {
    memcpy(reinterpret_cast<uint16_t*>(&pair) + i,
           lanes[4 * (row + i) + column / 2] + column % 2 * 2, 2);
  }
  return pair;
}

}  // namespace ptx
