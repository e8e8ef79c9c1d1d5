// paged_attention's single launch, with all that lies between it and the GEMMs on either side: the
// heads' norm, RoPE, the cache's write, and for an FP8 output projection the quantiser.
//
// It loads the cache without waiting for the GEMM of Q, K and V. A warp whose unit holds a new
// token's slot then computes that key and value, and writes them over the slot in shared memory.
// Limit: memory bandwidth; for a small cache, the waits for q and for the merge.
#include <common/fp8_group.cuh>
#include <paged_attention/block.cuh>

#include "new_token.cuh"

__device__ inline float2 widened_pair(uint32_t word) {
  Value pair[2];
  memcpy(pair, &word, sizeof word);
  return {float{pair[0]}, float{pair[1]}};
}

// A lane's pairs of columns of one head's new key and value.
template <int D>
struct KeyAndValue {
  static constexpr int kLanes = D == 64 ? 16 : 32, kPairs = D / 2 / kLanes;
  uint32_t key[kPairs], value[kPairs];

  __device__ static int column_of(int i) { return 2 * (i * kLanes + threadIdx.x % kLanes); }
};

// attention.py mirrors this. `Problem::q` points at rows that hold Q, K and V side by side.
struct FusedWork : NothingFused {
  static constexpr bool kAddsNewTokens = true;
  const Value *q_gain, *k_gain;  // Both may be null.
  const float* rope;
  e4m3* values;   // Where this is not null, it takes the result in place of `Problem::y`.
  float* scales;  // [group][row]
  int scales_pitch, key_heads;
  float epsilon;

  // Applies RMSNorm, if there is a `gain`, and then RoPE to one head of q or k, which is spread
  // over `Lanes` neighbouring lanes. pairs[i] holds the columns column_of(i) and the next. RoPE
  // rotates column c with column c + D / 2, which the same lane must hold in pairs[i + Count / 2].
  template <int D, int Lanes, int Count, typename ColumnOf>
  __device__ void turn(float2 (&pairs)[Count], ColumnOf column_of, int position,
                       const Value* gain) const {
    const float* const row = rope + static_cast<int64_t>(position) * D;
    float2 turns[Count];  // The cosines, and then the sines.
#pragma unroll
    for (int i = 0; i < Count; ++i) turns[i] = *reinterpret_cast<const float2*>(row + column_of(i));
    if (gain) {
      float squares = 0;
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        squares += pairs[i].x * pairs[i].x + pairs[i].y * pairs[i].y;
        pairs[i].x *= float{gain[column_of(i)]}, pairs[i].y *= float{gain[column_of(i) + 1]};
      }
      for (int by = Lanes / 2; by > 0; by /= 2) squares += __shfl_xor_sync(~0u, squares, by);
      const float factor = rsqrtf(squares / D + epsilon);
#pragma unroll
      for (float2& pair : pairs) pair.x *= factor, pair.y *= factor;
    }
#pragma unroll
    for (int i = 0, j = Count / 2; j < Count; ++i, ++j) {
      const float2 a = pairs[i], b = pairs[j], cos = turns[i], sin = turns[j];
      pairs[i] = {a.x * cos.x - b.x * sin.x, a.y * cos.y - b.y * sin.y};
      pairs[j] = {b.x * cos.x + a.x * sin.x, b.y * cos.y + a.y * sin.y};
    }
  }

  // The gains and the row of RoPE would otherwise come from memory after the wait.
  template <int D>
  __device__ void prefetch(const Problem& p, const Cursor& at) const {
    const int column = threadIdx.x % 32 * (D / 32);
    ptx::prefetch_l2(rope + static_cast<int64_t>(max(0, at.length - 1)) * D + column);
    if (q_gain) ptx::prefetch_l2(q_gain + column), ptx::prefetch_l2(k_gain + column);
  }

  template <int D>
  __device__ void prepare_q(uint32_t (&words)[D / 16][2], int position) const {
    float2 pairs[D / 8];
#pragma unroll
    for (int i = 0; i < D / 8; ++i) pairs[i] = widened_pair(words[i / 2][i % 2]);
    turn<D, 4>(pairs, [](int i) { return column_of_q(i); }, position, q_gain);
#pragma unroll
    for (int i = 0; i < D / 8; ++i)
      words[i / 2][i % 2] = round_pair(static_cast<Value*>(nullptr), pairs[i].x, pairs[i].y);
  }

  template <int D>
  __device__ KeyAndValue<D> load_new_token(const Problem& p, RowTile tile, int query) const {
    const Value* const k = p.q_of(tile.sequence, query, p.heads + tile.key_head);
    KeyAndValue<D> loaded;
#pragma unroll
    for (int i = 0; i < loaded.kPairs; ++i) {
      loaded.key[i] = *reinterpret_cast<const uint32_t*>(k + loaded.column_of(i));
      loaded.value[i] = *reinterpret_cast<const uint32_t*>(k + key_heads * D + loaded.column_of(i));
    }
    return loaded;
  }

  // Writes the new tokens that fall in this unit to it, and to the cache. `loaded` is that of the
  // first query, and wait() returns once TMA has filled the unit. Where several tiles of query rows
  // share a key head, only the first writes to the cache.
  template <int D, typename Wait>
  __device__ void add_new_tokens(const Problem& p, RowTile tile, KeyAndValue<D> loaded,
                                 uint8_t* unit, int first_token, Wait wait) const {
    using U = Unit<D>;
    constexpr int kLanes = KeyAndValue<D>::kLanes, kCount = KeyAndValue<D>::kPairs;
    const auto column_of = [](int i) { return KeyAndValue<D>::column_of(i); };
#pragma unroll 1
    for (int query = 0; query < p.queries; ++query) {
      if (query > 0) loaded = load_new_token<D>(p, tile, query);
      float2 keys[kCount], values[kCount];
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        keys[i] = widened_pair(loaded.key[i]), values[i] = widened_pair(loaded.value[i]);
      const NewToken token(p, tile.sequence, query);
      const int place = token.position - first_token;
      if (token.slot.page < 0 || place < 0 || place >= U::kTokens) continue;
      turn<D, kLanes>(keys, column_of, token.position, k_gain);
      wait();
      const auto write = [&](const float2(&pairs)[kCount], float scale, const Cached* cache,
                             uint8_t* parts) {
        struct alignas(2 * sizeof(Cached)) Pair {
          Cached first, second;
        };
        Cached* const slot = const_cast<Cached*>(cache) + p.offset_of(token.slot, tile.key_head);
        uint8_t* const part = parts + place / U::kPartTokens * U::kPartBytes;
        const float inverse = 1 / scale;
#pragma unroll
        for (int i = 0; i < kCount && threadIdx.x % 32 < kLanes; ++i) {
          const Pair pair{static_cast<Cached>(pairs[i].x * inverse),
                          static_cast<Cached>(pairs[i].y * inverse)};
          const int byte = column_of(i) * sizeof(Cached);
          *reinterpret_cast<Pair*>(part + U::offset(place % U::kPartTokens, byte / 16) +
                                   byte % 16) = pair;
          if (tile.first_row == 0) *reinterpret_cast<Pair*>(slot + column_of(i)) = pair;
        }
      };
      write(keys, p.key_scale(), p.k, unit);
      write(values, p.value_scale(), p.v, unit + U::kValuesAt);
    }
    // With one query this is a task's last unit, and the merge has the fence before TMA's refill.
    if (p.queries > 1) ptx::fence_before_stores();
    __syncwarp();
  }

  // A warp holds the 128 columns that share a scale: one head, half of one, or two neighbours.
  template <int D>
  __device__ void store(const Problem& p, RowTile tile, int row, int column, float4 result) const {
    if (!values) return tile.store(p, row, column, result);
    uint32_t bits = 0;
    for (float* each : {&result.x, &result.y, &result.z, &result.w}) {
      *each = float{static_cast<Value>(*each)};
      bits = max(bits, magnitude_bits(*each));
    }
    const float scale = Fp8Group::scale_for(__uint_as_float(__reduce_max_sync(~0u, bits)));
    const int64_t token = static_cast<int64_t>(tile.sequence) * p.queries + tile.query(p, row);
    const int place = tile.head(p, row) * D + column;
    *reinterpret_cast<uint32_t*>(values + token * p.heads * D + place) =
        Fp8Group::packed(result, 1 / scale);
    if (place % Fp8Group::kSize == 0)
      scales[place / Fp8Group::kSize * scales_pitch + token] = scale;
  }
};

#define DEFINE_KERNEL(D, EIGHTS)                                                       \
  extern "C" __global__ void __launch_bounds__(kMostThreads) attention_##D##_##EIGHTS( \
      const __grid_constant__ Problem p, const __grid_constant__ Config config,        \
      const __grid_constant__ Maps maps, const __grid_constant__ FusedWork fused) {    \
    Block<D, EIGHTS, FusedWork>{p, config, maps, fused}.run();                         \
  }
FOR_EACH_FORM(DEFINE_KERNEL)
