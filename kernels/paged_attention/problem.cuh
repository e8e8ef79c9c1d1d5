// y = softmax(scale q k^T) v, for a few new tokens of each sequence against its paged cache.
// README.md has the layouts and the corner cases.
#pragma once
#include <stdint.h>

#include <formats.cuh>
#include <gemm_pipeline/schedule.cuh>
#include <type_traits>

using gemm_pipeline::Divisor;

enum class CacheType { same, bf16, fp16, e4m3 };
constexpr bool kIsFp8 = CacheType::RIDGEPOINT_CACHE_DTYPE == CacheType::e4m3;
using Value = DTYPE;
using Cached = std::conditional_t<kIsFp8, e4m3, Value>;

// Where a token lies. A page of -1 reads as zeros.
struct Slot {
  int page, token;
};

// problem.py mirrors this. Strides count elements.
struct Problem {
  const Value* q;
  const Cached *k, *v;
  const int *page_table, *lengths;
  const float *k_scale, *v_scale;  // For e4m3 only.
  Value* y;
  int64_t page_stride;
  int token_stride, head_stride, q_pitch;
  int sequences, queries, heads, head_size, pages, table_width;
  Divisor page, group;  // The tokens of a page, and the query heads for each key head.
  int window;           // Without one, the most tokens that a sequence can have.
  float scale;

  __device__ int in_range(int length) const {
    return max(0, min(length, table_width * page.value));
  }
  __device__ int length(int sequence) const { return in_range(lengths[sequence]); }

  // A query sees the tokens from first_seen(end) up to `end`, without that.
  __device__ int end_seen(int length, int query) const { return length - (queries - 1 - query); }
  __device__ int first_seen(int end) const { return max(0, end - window); }

  __device__ Slot slot_of(int sequence, int token) const {
    const int index = page.divide(token);
    const int found = page_table[static_cast<int64_t>(sequence) * table_width + index];
    return {found >= 0 && found < pages ? found : -1, token - index * page.value};
  }
  __device__ int64_t offset_of(Slot slot, int key_head) const {
    return slot.page * page_stride + slot.token * token_stride + key_head * head_stride;
  }

  __device__ const Value* q_of(int sequence, int query, int head) const {
    return q + (static_cast<int64_t>(sequence) * queries + query) * q_pitch + head * head_size;
  }
  __device__ Value* y_of(int sequence, int query, int head) const {
    return y + ((static_cast<int64_t>(sequence) * queries + query) * heads + head) * head_size;
  }

  __device__ float key_scale() const { return kIsFp8 ? *k_scale : 1; }
  __device__ float value_scale() const { return kIsFp8 ? *v_scale : 1; }
};
