// What lies between the GEMM of Q, K and V and attention: the heads' norm, RoPE, and the cache's
// write. A warp takes one head. It releases attention at once, which then loads the old tokens.
// Limit: one wait for L2. All but the GEMM's result is read before that has ended.
#include <common/prefetch.cuh>
#include <ptx/dependent_launch.cuh>

#include "new_token.cuh"

// small_kernels.py mirrors this. `attention.q` is written here.
struct Rotation {
  Problem attention;
  const Value *qkv, *q_gain, *k_gain;  // The gains may be null.
  const float* rope;
  int key_heads;
  float epsilon;
  Prefetch prefetch;
};

constexpr int kWarps = 4, kMostPairs = 256 / 2 / 32;

extern "C" __global__ void __launch_bounds__(32 * kWarps)
    rotate(const __grid_constant__ Rotation r) {
  const Problem& p = r.attention;
  ptx::release_next_kernel();
  if (threadIdx.x == 0) r.prefetch.run();
  const int64_t row = blockIdx.x;
  const int head = blockIdx.y * kWarps + threadIdx.x / 32, half = p.head_size / 2;
  const int all_heads = p.heads + 2 * r.key_heads;
  if (head >= all_heads) return;
  const bool is_q = head < p.heads, is_v = head >= p.heads + r.key_heads;
  const Value* const gain = is_v ? nullptr : is_q ? r.q_gain : r.k_gain;
  const NewToken token(p, row);
  const auto column_of = [&](int i) {
    return min(32 * i + static_cast<int>(threadIdx.x % 32), half - 1);
  };

  // Each holds a column of the first half of the head, and its partner in the second.
  float2 turns[kMostPairs], gains[kMostPairs], values[kMostPairs];
  const float* const rope = r.rope + static_cast<int64_t>(token.position) * p.head_size;
#pragma unroll
  for (int i = 0; i < kMostPairs; ++i) {
    turns[i] = is_v ? float2{1, 0} : float2{rope[column_of(i)], rope[half + column_of(i)]};
    gains[i] = gain ? float2{gain[column_of(i)], gain[half + column_of(i)]} : float2{1, 1};
  }
  float factor = is_q ? 1 : 1 / (is_v ? p.value_scale() : p.key_scale()), squares = 0;
  ptx::wait_for_previous_kernel();
  const Value* const from = r.qkv + (row * all_heads + head) * p.head_size;
#pragma unroll
  for (int i = 0; i < kMostPairs; ++i) values[i] = {from[column_of(i)], from[half + column_of(i)]};
  if (gain) {
#pragma unroll
    for (int i = 0; i < kMostPairs; ++i) {
      if (32 * i + threadIdx.x % 32 < half)
        squares += values[i].x * values[i].x + values[i].y * values[i].y;
    }
    for (int by = 16; by > 0; by /= 2) squares += __shfl_xor_sync(~0u, squares, by);
    factor *= rsqrtf(squares / p.head_size + r.epsilon);
  }

  const auto store = [&](auto* read_only) {
    using Element = std::remove_const_t<std::remove_pointer_t<decltype(read_only)>>;
    Element* const to = const_cast<Element*>(read_only);
#pragma unroll
    for (int i = 0; i < kMostPairs; ++i) {
      if (32 * i + threadIdx.x % 32 >= half) break;
      const float first = values[i].x * gains[i].x * factor,
                  second = values[i].y * gains[i].y * factor;
      to[column_of(i)] = static_cast<Element>(first * turns[i].x - second * turns[i].y);
      to[half + column_of(i)] = static_cast<Element>(second * turns[i].x + first * turns[i].y);
    }
  };
  if (is_q) {
    store(p.q + row * p.q_pitch + head * p.head_size);
  } else if (token.slot.page >= 0) {
    store((is_v ? p.v : p.k) + p.offset_of(token.slot, head - p.heads - is_v * r.key_heads));
  }
}
