// What lies between the GEMM of Q, K and V and attention: the heads' norm, RoPE, and the cache's
// write. A thread takes eight columns of a head's first half, and their partners in the second. It
// releases attention at once, and is small enough to leave that room, so the old tokens load
// meanwhile. Limit: one wait for L2. All but the GEMM's result is read before that has ended.
#include <ptx/dependent_launch.cuh>

#include "new_token.cuh"

// small_kernels.py mirrors this. `attention.q` is written here.
struct Rotation {
  Problem attention;
  const Value *qkv, *q_gain, *k_gain;  // The gains may be null.
  const float* rope;
  int key_heads;
  float epsilon;
};

constexpr int kThreads = 128;

template <typename Element>
struct alignas(8 * sizeof(Element)) Eight {
  Element values[8];

  __device__ static Eight& at(const Element* start) {
    return *reinterpret_cast<Eight*>(const_cast<Element*>(start));
  }
};

// The head size is 64, 128 or 256, so the threads of a head lie within one warp.
extern "C" __global__ void __launch_bounds__(kThreads) rotate(const __grid_constant__ Rotation r) {
  const Problem& p = r.attention;
  ptx::release_next_kernel();
  const int64_t row = blockIdx.x;
  const int half = p.head_size / 2, all_heads = p.heads + 2 * r.key_heads;
  const int first = 8 * (blockIdx.y * kThreads + threadIdx.x), column = first & (half - 1);
  const int head = min(first >> __ffs(half) - 1, all_heads - 1);
  const bool is_q = head < p.heads, is_v = head >= p.heads + r.key_heads;
  const NewToken token(p, row);

  // What a column and its partner give to the column, and then to the partner.
  float2 to_first[8], to_second[8];
  const float* const rope = r.rope + static_cast<int64_t>(token.position) * p.head_size + column;
  const Value* const gain = is_v ? nullptr : is_q ? r.q_gain : r.k_gain;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const float cos = is_v ? 1 : rope[i], sin = is_v ? 0 : rope[half + i];
    const float2 gains = gain ? float2{gain[column + i], gain[half + column + i]} : float2{1, 1};
    to_first[i] = {cos * gains.x, -sin * gains.y}, to_second[i] = {sin * gains.x, cos * gains.y};
  }
  float factor = is_q ? 1 : 1 / (is_v ? p.value_scale() : p.key_scale());
  ptx::wait_for_previous_kernel();
  const Value* const from = r.qkv + (row * all_heads + head) * p.head_size + column;
  const Eight<Value> halves[] = {Eight<Value>::at(from), Eight<Value>::at(from + half)};
  if (r.q_gain) {
    float squares = 0;
#pragma unroll
    for (int i = 0; i < 16; ++i)
      squares += float{halves[i / 8].values[i % 8]} * float{halves[i / 8].values[i % 8]};
    for (int by = half / 16; by > 0; by /= 2) squares += __shfl_xor_sync(~0u, squares, by);
    if (gain) factor *= rsqrtf(squares / p.head_size + r.epsilon);
  }
  if (first >= all_heads * half) return;

  const auto store = [&](auto* to) {
    using Element = std::remove_const_t<std::remove_pointer_t<decltype(to)>>;
    Eight<Element> results[2];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float a = factor * float{halves[0].values[i]}, b = factor * float{halves[1].values[i]};
      results[0].values[i] = static_cast<Element>(a * to_first[i].x + b * to_first[i].y);
      results[1].values[i] = static_cast<Element>(a * to_second[i].x + b * to_second[i].y);
    }
    Eight<Element>::at(to + column) = results[0],
                            Eight<Element>::at(to + half + column) = results[1];
  };
  if (is_q) {
    store(p.q + row * p.q_pitch + head * p.head_size);
  } else if (token.slot.page >= 0) {
    store((is_v ? p.v : p.k) + p.offset_of(token.slot, head - p.heads - is_v * r.key_heads));
  }
}
