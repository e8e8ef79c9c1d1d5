// A warp's running softmax over units, for up to 16 query rows of one key head, on mma.sync. The
// rows are the new tokens, each with the query heads of that group. Sums stay in FP32.
//
// An FP8 cache is widened to fp16 in registers, which is exact. A row of q in bf16 is then brought
// into fp16's range by a power of two.
#pragma once
#include <common/bits.cuh>
#include <ptx/math.cuh>
#include <ptx/mma.cuh>

#include "unit.cuh"

constexpr int kTileRows = 16;
constexpr float kNoScore = -1e30f;  // Finite, so that differences of it are no NaN.

// The query rows that a warp works on. Those of a key head may fill several tiles.
struct RowTile {
  int sequence, key_head, first_row;

  __device__ int rows(const Problem& p) const {
    return min(kTileRows, p.queries * p.group.value - first_row);
  }
  __device__ int query(const Problem& p, int row) const { return p.group.divide(first_row + row); }
  __device__ int head(const Problem& p, int row) const {
    return (key_head - query(p, row)) * p.group.value + first_row + row;
  }
};

// Four columns of a row's sums over some of its tokens. Scores are in powers of two.
struct Partial {
  float largest = kNoScore, total = 0;
  float4 sums{};

  __device__ void add(const Partial& other) {
    const float raised = fmaxf(largest, other.largest);
    const float mine = ptx::exp2(largest - raised), theirs = ptx::exp2(other.largest - raised);
    const auto both = [&](float a, float b) { return a * mine + b * theirs; };
    largest = raised, total = both(total, other.total);
    sums = {both(sums.x, other.sums.x), both(sums.y, other.sums.y), both(sums.z, other.sums.z),
            both(sums.w, other.sums.w)};
  }

  // Once it covers all tokens.
  __device__ void store(const Problem& p, RowTile tile, int row, int column, float v_scale) const {
    const float factor = total == 0 ? 0 : __fdividef(v_scale, total);
    Value* const to = p.y_of(tile.sequence, tile.query(p, row), tile.head(p, row)) + column;
    *reinterpret_cast<uint2*>(to) = {round_pair(to, sums.x * factor, sums.y * factor),
                                     round_pair(to, sums.z * factor, sums.w * factor)};
  }
};

template <int D>
struct Softmax {
  using U = Unit<D>;
  using Operand = std::conditional_t<kIsFp8, fp16, Value>;  // Of the tensor cores.
  // Weights are this power of two too large, which keeps small ones out of fp16's subnormals.
  static constexpr float kRaise = 12;

  // A lane has the rows lane / 4 and 8 more, which are its two halves.
  uint32_t q[D / 16][4];
  float sums[D / 8][4], largest[2], total[2], factor[2];
  int first[2], end[2];  // The tokens that each of those rows sees.
  int first_of_all, length;

  __device__ static int member() { return threadIdx.x % 4; }
  __device__ static int row_of(int half) { return threadIdx.x % 32 / 4 + 8 * half; }

  __device__ static float quad_max(float value) {
    value = fmaxf(value, __shfl_xor_sync(~0u, value, 1));
    return fmaxf(value, __shfl_xor_sync(~0u, value, 2));
  }

  __device__ static uint32_t widened(uint32_t pair) {
    return bits_of<uint32_t>(__nv_cvt_fp8x2_to_halfraw2(static_cast<uint16_t>(pair), __NV_E4M3));
  }

  __device__ void start(const Problem& p, RowTile tile, int tokens) {
    length = tokens, first_of_all = p.first_seen(p.end_seen(length, 0));
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = min(row_of(half), tile.rows(p) - 1), query = tile.query(p, row);
      const auto* words =
          reinterpret_cast<const uint32_t*>(p.q_of(tile.sequence, query, tile.head(p, row)));
      // A lane's columns of q are those that ldmatrix gives it of the keys.
#pragma unroll
      for (int i = 0; i < D / 8; ++i) {
        const int word = kIsFp8 ? 2 * member() + i % 2 : member() + i % 2 * 4;
        q[i / 2][i % 2 * 2 + half] = row_of(half) == row ? words[i / 2 * 8 + word] : 0;
      }
      end[half] = p.end_seen(length, query), first[half] = p.first_seen(end[half]);
      factor[half] = p.scale * p.key_scale() * 1.4426950408889634f;
      largest[half] = kNoScore, total[half] = 0;
    }
#pragma unroll
    for (int i = 0; i < D / 2; ++i) sums[i / 4][i % 4] = 0;
    if constexpr (!std::is_same_v<Operand, Value>) {
      q_to_fp16(0);
      if (tile.rows(p) > 8) q_to_fp16(1);
    }
  }

  // The row's largest element becomes about 2^14.
  __device__ void q_to_fp16(int half) {
    const auto low = [](uint32_t pair) { return __uint_as_float(pair << 16); };
    const auto high = [](uint32_t pair) { return __uint_as_float(pair & 0xFFFF0000); };
    uint32_t all_bits[2] = {};
#pragma unroll
    for (int i = 0; i < D / 8; ++i) {
      const uint32_t pair = q[i / 2][i % 2 * 2 + half];
      all_bits[0] = max(all_bits[0], pair & 0x7F80),
      all_bits[1] = max(all_bits[1], pair & 0x7F800000);
    }
    const float power = quad_max(fmaxf(0x1p-100f, fmaxf(low(all_bits[0]), high(all_bits[1]))));
    const float raise = __uint_as_float((268u << 23) - __float_as_uint(power));
    factor[half] *= power * 0x1p-14f;
#pragma unroll
    for (int i = 0; i < D / 8; ++i) {
      uint32_t& pair = q[i / 2][i % 2 * 2 + half];
      pair = round_pair(static_cast<fp16*>(nullptr), low(pair) * raise, high(pair) * raise);
    }
  }

  // Two chunks of a part's 16 tokens: the first and the second of its tokens 0 to 7, then of the
  // rest.
  __device__ static void load(uint32_t (&words)[4], const uint8_t* part, int pair,
                              bool transposed) {
    const int lane = threadIdx.x % 32;
    ptx::load_matrices(words, part + U::offset(lane % 8 + lane / 16 * 8, 2 * pair + lane / 8 % 2),
                       transposed);
  }

  __device__ static void multiply(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    const uint32_t b[2] = {b0, b1};
    ptx::mma(Formats<Operand, Operand>{}, d, a, b);
  }

  // For each eight tokens of a unit.
  __device__ void find_scores(const uint8_t* unit, float (&scores)[2 * U::kParts][4]) const {
#pragma unroll
    for (int pair = 0; pair < U::kChunks / 2; ++pair) {
#pragma unroll
      for (int part = 0; part < U::kParts; ++part) {
        uint32_t k[4];
        load(k, unit + part * U::kPartBytes, pair, false);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          float (&of_eight)[4] = scores[2 * part + i / 2];
          if constexpr (kIsFp8) {
            multiply(of_eight, q[2 * pair + i % 2], widened(k[i]), widened(k[i] >> 16));
          } else if (i % 2 == 0) {
            multiply(of_eight, q[pair], k[i], k[i + 1]);
          }
        }
      }
    }
  }

  // Turns the scores into weights, and shrinks the sums so far if a row has a new largest score.
  __device__ void weigh(float (&scores)[2 * U::kParts][4], int first_token) {
    float shrink[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float raised = largest[half];
#pragma unroll
      for (int i = 0; i < 4 * U::kParts; ++i) {
        const int token = first_token + i / 2 * 8 + 2 * member() + i % 2;
        float& score = scores[i / 2][2 * half + i % 2];
        score = token >= first[half] && token < end[half] ? score * factor[half] : -INFINITY;
        raised = fmaxf(raised, score);
      }
      raised = quad_max(raised);
      shrink[half] = ptx::exp2(largest[half] - raised);
      largest[half] = raised, total[half] *= shrink[half];
#pragma unroll
      for (int i = 0; i < 4 * U::kParts; ++i) {
        float& score = scores[i / 2][2 * half + i % 2];
        total[half] += score = ptx::exp2(score - raised + kRaise);
      }
    }
    if (!__any_sync(~0u, shrink[0] != 1 || shrink[1] != 1)) return;
#pragma unroll
    for (int i = 0; i < D / 2; ++i) sums[i / 4][i % 4] *= shrink[i % 4 / 2];
  }

  __device__ void add_values(const uint8_t* part, const float (&low)[4], const float (&high)[4],
                             int first_token) {
    Operand* const type = nullptr;
    const uint32_t weights[4] = {round_pair(type, low[0], low[1]), round_pair(type, low[2], low[3]),
                                 round_pair(type, high[0], high[1]),
                                 round_pair(type, high[2], high[3])};
    // A slot that no row sees may hold a NaN, which a weight of zero would not hide.
    const auto mask = [&](int token) {
      return token >= first_of_all && token < length ? 0xFFFFu : 0;
    };
    const int mine = first_token + 2 * member();
    const uint32_t masks[2] = {mask(mine) | mask(mine + 1) << 16, mask(mine + 8) | mask(mine + 9)
                                                                                       << 16};
#pragma unroll
    for (int pair = 0; pair < U::kChunks / 2; ++pair) {
      uint32_t v[4];
      load(v, part, pair, true);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int chunk = 2 * pair + i;
        const uint32_t before = v[i] & masks[0], after = v[i + 2] & masks[1];
        if constexpr (kIsFp8) {  // A word has two columns of two tokens.
          const uint32_t a = __byte_perm(before, 0, 0x3120), b = __byte_perm(after, 0, 0x3120);
          multiply(sums[2 * chunk], weights, widened(a), widened(b));
          multiply(sums[2 * chunk + 1], weights, widened(a >> 16), widened(b >> 16));
        } else {
          multiply(sums[chunk], weights, before, after);
        }
      }
    }
  }

  __device__ void add(const uint8_t* unit, int first_token) {
    float scores[2 * U::kParts][4] = {};
    find_scores(unit, scores);
    weigh(scores, first_token);
#pragma unroll
    for (int part = 0; part < U::kParts; ++part) {
      add_values(unit + U::kValuesAt + part * U::kPartBytes, scores[2 * part], scores[2 * part + 1],
                 first_token + part * U::kPartTokens);
    }
  }

  // The sums of 16 rows take the room of one unit. Rows are swizzled against bank conflicts.
  __device__ static int place_of(int row, int column) {
    return row * D + (column ^ (row % 2 * 16 + row / 2 % 2 * 8));
  }

  // Leaves the first `rows` rows' sums in `room`, and their largest scores and totals in `ends`.
  __device__ void set_aside(float* room, float2* ends, int rows) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = row_of(half), at = 2 * half;
      float of_row = total[half] + __shfl_xor_sync(~0u, total[half], 1);
      of_row += __shfl_xor_sync(~0u, of_row, 2);
      if (row >= rows) continue;
      if (member() == 0) ends[row] = {largest[half], of_row};
#pragma unroll
      for (int i = 0; i < D / 8; ++i) {
        if (!kIsFp8) {
          *reinterpret_cast<float2*>(room + place_of(row, 8 * i + 2 * member())) = {
              sums[i][at], sums[i][at + 1]};
        } else if (i % 2) {
          *reinterpret_cast<float4*>(room + place_of(row, i / 2 * 16 + 4 * member())) = {
              sums[i - 1][at], sums[i][at], sums[i - 1][at + 1], sums[i][at + 1]};
        }
      }
    }
  }

  __device__ static Partial partial(const float* room, const float2* ends, int row, int column) {
    return {ends[row].x, ends[row].y,
            *reinterpret_cast<const float4*>(room + place_of(row, column))};
  }
};
