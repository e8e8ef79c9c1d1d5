// A warp's running softmax over units, for up to 16 query rows of one key head. The rows are the
// new tokens, each with the query heads of that group. The operands are swapped, as in the GEMMs'
// low tiles: the cache is mma's 16-row operand, and each 8 rows are its narrow one. Sums stay in
// FP32.
//
// An FP8 cache is widened to fp16 in registers, which is exact. A row of q in bf16 is then brought
// into fp16's range by a power of two.
#pragma once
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

  // Writes four columns of y.
  __device__ void store(const Problem& p, int row, int column, float4 result) const {
    Value* const to = p.y_of(sequence, query(p, row), head(p, row)) + column;
    *reinterpret_cast<uint2*>(to) = {round_pair(to, result.x, result.y),
                                     round_pair(to, result.z, result.w)};
  }
};

// Four columns of a row's sums over some of its tokens. Scores are in powers of two.
struct Partial {
  float largest = kNoScore, total = 0;
  float4 sums{};

  __device__ void add_scaled(const Partial& other, float factor) {
    total += factor * other.total;
    sums.x += factor * other.sums.x, sums.y += factor * other.sums.y;
    sums.z += factor * other.sums.z, sums.w += factor * other.sums.w;
  }

  __device__ void add(const Partial& other) {
    Partial both{fmaxf(largest, other.largest)};
    both.add_scaled(*this, ptx::exp2(largest - both.largest));
    both.add_scaled(other, ptx::exp2(other.largest - both.largest));
    *this = both;
  }

  // Once it covers all tokens.
  __device__ float4 result(float v_scale) const {
    const float factor = total == 0 ? 0 : __fdividef(v_scale, total);
    return {sums.x * factor, sums.y * factor, sums.z * factor, sums.w * factor};
  }
};

// A lane holds its share of a row of q as words of two neighbouring columns. This is the first
// column of word `i`. The order matches that in which ldmatrix delivers the keys' columns, so that
// mma multiplies equal columns. It differs for FP8 keys, of which a word holds four.
__device__ inline int column_of_q(int i) {
  const int member = threadIdx.x % 4;
  return i / 2 * 16 + 2 * (kIsFp8 ? 2 * member + i % 2 : member + i % 2 * 4);
}

// `Eights` is 1 for up to 8 rows, and else 2.
template <int D, int Eights>
struct Softmax {
  using U = Unit<D>;
  // mma's input type. An FP8 cache is widened to fp16 first.
  using Operand = std::conditional_t<kIsFp8, fp16, Value>;
  using Scores = float[Eights][U::kParts][4];
  // A score of `largest` has the weight 2^kRaise, which keeps small weights out of fp16's
  // subnormals. `largest` is raised only for a score that exceeds it by kSlack, so mostly it stays.
  static constexpr float kRaise = 12, kSlack = 3;

  // Of each eight rows, a lane holds q of row quad(), and the rest for rows 2 member() and the
  // next.
  uint32_t q[Eights][D / 16][2];
  float sums[Eights][D / 16][4], largest[Eights][2], total[Eights][2], factor[Eights][2];
  int end[Eights][2];  // For each query row, one past the last token that it attends to.
  int length;

  __device__ static int quad() { return threadIdx.x % 32 / 4; }
  __device__ static int member() { return threadIdx.x % 4; }
  __device__ static int row_of(int eight, int i) { return 8 * eight + 2 * member() + i; }

  // prepare(words, position) may change each row of q once it is loaded.
  template <typename Prepare>
  __device__ void start(const Problem& p, RowTile tile, int tokens, Prepare prepare) {
    length = tokens;
#pragma unroll
    for (int eight = 0; eight < Eights; ++eight) {
      // Rows past the tile's end repeat its last.
      const int last = tile.rows(p) - 1, row = min(8 * eight + quad(), last);
      const auto* words = reinterpret_cast<const uint32_t*>(
          p.q_of(tile.sequence, tile.query(p, row), tile.head(p, row)));
#pragma unroll
      for (int i = 0; i < D / 8; ++i) q[eight][i / 2][i % 2] = words[column_of_q(i) / 2];
      prepare(q[eight], max(0, p.end_seen(length, tile.query(p, row)) - 1));
      float row_factor = p.scale * p.key_scale() * 1.4426950408889634f;
      if constexpr (!std::is_same_v<Operand, Value>) row_factor *= to_fp16(q[eight]);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        end[eight][i] = p.end_seen(length, tile.query(p, min(row_of(eight, i), last)));
        factor[eight][i] = __shfl_sync(~0u, row_factor, 4 * row_of(0, i));
        largest[eight][i] = kNoScore, total[eight][i] = 0;
      }
#pragma unroll
      for (int i = 0; i < D / 4; ++i) sums[eight][i / 4][i % 4] = 0;
    }
  }

  // The row's largest element becomes about 2^14. Returns the factor that undoes that.
  __device__ static float to_fp16(uint32_t (&row)[D / 16][2]) {
    const auto low = [](uint32_t pair) { return __uint_as_float(pair << 16); };
    const auto high = [](uint32_t pair) { return __uint_as_float(pair & 0xFFFF0000); };
    float most = 0x1p-100f;
#pragma unroll
    for (int i = 0; i < D / 8; ++i) {
      most = fmaxf(most, fmaxf(fabsf(low(row[i / 2][i % 2])), fabsf(high(row[i / 2][i % 2]))));
    }
    for (int by : {1, 2}) most = fmaxf(most, __shfl_xor_sync(~0u, most, by));
    const uint32_t exponent = __float_as_uint(most) & 0x7F800000;
    const float raise = __uint_as_float(((2 * 127 + 14u) << 23) - exponent);
#pragma unroll
    for (int i = 0; i < D / 8; ++i) {
      uint32_t& pair = row[i / 2][i % 2];
      pair = round_pair(static_cast<fp16*>(nullptr), low(pair) * raise, high(pair) * raise);
    }
    return __uint_as_float(exponent) * 0x1p-14f;
  }

  // Calls multiply(i, operand) for each 16 columns of a part's keys, or of its values transposed.
  template <bool AreValues, typename Multiply>
  __device__ static void for_each_operand(const uint8_t* part, Multiply multiply) {
    const int lane = threadIdx.x % 32;
    const int token = AreValues ? lane % 8 + lane / 16 * 8 : lane % 16;
    const int chunk = AreValues ? lane / 8 % 2 : lane / 16;
#pragma unroll
    for (int pair = 0; pair < U::kChunks / 2; ++pair) {
      uint32_t words[4];
      ptx::load_matrices(words, part + U::offset(token, 2 * pair + chunk), AreValues);
      if constexpr (!kIsFp8) multiply(pair, words);
#pragma unroll
      for (int i = 0; kIsFp8 && i < 2; ++i) {
        if (AreValues) {  // A word has two columns of two tokens, so rows g and g + 8 are
                          // neighbours.
          const uint2 a = ptx::widened(__byte_perm(words[i], 0, 0x3120));
          const uint2 b = ptx::widened(__byte_perm(words[i + 2], 0, 0x3120));
          const uint32_t operand[4] = {a.x, a.y, b.x, b.y};
          multiply(2 * pair + i, operand);
        } else {
          const uint2 a = ptx::widened(words[2 * i]), b = ptx::widened(words[2 * i + 1]);
          const uint32_t operand[4] = {a.x, b.x, a.y, b.y};
          multiply(2 * pair + i, operand);
        }
      }
    }
  }

  __device__ void find_scores(const uint8_t* unit, Scores& scores) const {
    Scores odd = {};  // Two chains of sums are half as long.
#pragma unroll
    for (int part = 0; part < U::kParts; ++part) {
      for_each_operand<false>(unit + part * U::kPartBytes, [&](int i, const uint32_t (&keys)[4]) {
#pragma unroll
        for (int eight = 0; eight < Eights; ++eight) {
          ptx::mma(Formats<Operand, Operand>{}, (i % 2 ? odd : scores)[eight][part], keys,
                   q[eight][i]);
        }
      });
    }
    for_each_score([&](int eight, int part, int i) {
      scores[eight][part][i] =
          (scores[eight][part][i] + odd[eight][part][i]) * factor[eight][i % 2];
    });
  }

  template <typename Visit>
  __device__ static void for_each_score(Visit visit) {
#pragma unroll
    for (int i = 0; i < 4 * U::kParts * Eights; ++i)
      visit(i / 4 / U::kParts, i / 4 % U::kParts, i % 4);
  }

  // For a unit at either end of what the rows see. A slot that no row sees may hold a NaN, which a
  // weight of zero would not hide.
  __device__ void mask(const Problem& p, uint8_t* unit, int first_token, Scores& scores) const {
    for_each_score([&](int eight, int part, int i) {
      const int token = first_token + part * U::kPartTokens + quad() + i / 2 * 8;
      const int last = end[eight][i % 2];
      if (token < p.first_seen(last) || token >= last) scores[eight][part][i] = -INFINITY;
    });
    const int slot = threadIdx.x % 32, token = first_token + slot;
    if (slot < U::kTokens && (token < p.first_seen(p.end_seen(length, 0)) || token >= length)) {
      uint8_t* const part = unit + U::kValuesAt + slot / U::kPartTokens * U::kPartBytes;
#pragma unroll
      for (int chunk = 0; chunk < U::kChunks; ++chunk) {
        *reinterpret_cast<uint4*>(part + U::offset(slot % U::kPartTokens, chunk)) = {};
      }
    }
    __syncwarp();
  }

  // Brings `largest` up to these scores, and shrinks the sums so far to match.
  __device__ void raise_largest(const Scores& scores) {
#pragma unroll
    for (int row = 0; row < 2 * Eights; ++row) {
      const int eight = row / 2, i = row % 2;
      float raised = largest[eight][i];
#pragma unroll
      for (int j = 0; j < 2 * U::kParts; ++j)
        raised = fmaxf(raised, scores[eight][j / 2][j % 2 * 2 + i]);
      for (int by : {4, 8, 16}) raised = fmaxf(raised, __shfl_xor_sync(~0u, raised, by));
      const float shrink = ptx::exp2(largest[eight][i] - raised);
      largest[eight][i] = raised, total[eight][i] *= shrink;
#pragma unroll
      for (int j = 0; j < D / 8; ++j) sums[eight][j / 2][j % 2 * 2 + i] *= shrink;
    }
  }

  // Whether some row sees only a part of that unit. `add` then writes to it.
  __device__ bool is_at_an_end(const Problem& p, int first_token) const {
    return first_token < p.first_seen(length) || first_token + U::kTokens > p.end_seen(length, 0);
  }

  __device__ void add(const Problem& p, uint8_t* unit, int first_token) {
    Scores scores = {};
    find_scores(unit, scores);
    if (is_at_an_end(p, first_token)) mask(p, unit, first_token, scores);
    bool exceeds = false;
    for_each_score([&](int eight, int part, int i) {
      exceeds |= scores[eight][part][i] - largest[eight][i % 2] > kSlack;
    });
    if (__any_sync(~0u, exceeds)) raise_largest(scores);
    for_each_score([&](int eight, int part, int i) {
      float& score = scores[eight][part][i];
      total[eight][i % 2] += score = ptx::exp2(score - largest[eight][i % 2] + kRaise);
    });
#pragma unroll
    for (int part = 0; part < U::kParts; ++part) {
      uint32_t weights[Eights][2];
#pragma unroll
      for (int i = 0; i < 2 * Eights; ++i) {
        const float* const pair = scores[i / 2][part] + i % 2 * 2;
        weights[i / 2][i % 2] =
            ptx::transposed(round_pair(static_cast<Operand*>(nullptr), pair[0], pair[1]));
      }
      const uint8_t* const values = unit + U::kValuesAt + part * U::kPartBytes;
      for_each_operand<true>(values, [&](int i, const uint32_t (&columns)[4]) {
#pragma unroll
        for (int eight = 0; eight < Eights; ++eight) {
          ptx::mma(Formats<Operand, Operand>{}, sums[eight][i], columns, weights[eight]);
        }
      });
    }
  }

  // The sums of 16 rows fit the room of one unit. Its rows are swizzled against bank conflicts.
  __device__ static int place_of(int row, int column) {
    return row * D + (column ^ row / 2 % 4 * 8);
  }

  // Leaves the rows' sums in `room`, and their largest scores and totals in `ends`.
  __device__ void set_aside(float* room, float2* ends) const {
#pragma unroll
    for (int index = 0; index < 2 * Eights; ++index) {
      const int eight = index / 2, i = index % 2, row = row_of(eight, i);
      float row_total = total[eight][i];
      for (int by : {4, 8, 16}) row_total += __shfl_xor_sync(~0u, row_total, by);
      if (quad() == 0) ends[row] = {largest[eight][i], row_total};
#pragma unroll
      for (int j = 0; j < D / 16; ++j) {
        const float first = sums[eight][j][i], second = sums[eight][j][i + 2];
        // Only the lowest five bits of a column are swizzled.
        float* const to = room + j / 2 * 32;
        if (kIsFp8) {
          *reinterpret_cast<float2*>(to + place_of(row, j % 2 * 16 + 2 * quad())) = {first, second};
        } else {
          to[place_of(row, j % 2 * 16 + quad())] = first;
          to[place_of(row, j % 2 * 16 + quad() + 8)] = second;
        }
      }
    }
  }

  __device__ static Partial partial(const float* room, const float2* ends, int row, int column) {
    return {ends[row].x, ends[row].y,
            *reinterpret_cast<const float4*>(room + place_of(row, column))};
  }
};

// Defines a kernel for each head size, and for up to 8 rows or more.
#define FOR_EACH_FORM(DEFINE) \
  DEFINE(64, 1) DEFINE(64, 2) DEFINE(128, 1) DEFINE(128, 2) DEFINE(256, 1) DEFINE(256, 2)
