// Partial sums on their way between blocks. A record has a row's sums, and then its largest score
// and its total.
#pragma once
#include <ptx/global.cuh>

#include "softmax.cuh"

template <int D>
struct Records {
  static constexpr int kQuads = D / 4 + 1;
  float4* start;

  __device__ void store(int record, int column, const Partial& partial) const {
    float4* const to = start + record * kQuads;
    ptx::store_l2(to + column / 4, partial.sums);
    if (column == 0) ptx::store_l2(to + D / 4, {partial.largest, partial.total, 0, 0});
  }

  struct Loaded {
    float4 sums, ends;
    __device__ Partial partial() const { return {ends.x, ends.y, sums}; }
  };
  __device__ Loaded load(int record, int column) const {
    const float4* const from = start + record * kQuads;
    return {ptx::load_l2(from + column / 4), ptx::load_l2(from + D / 4)};
  }

  // `Count` loads go out together, and as many records are added as there are, up to `left`.
  template <int Count>
  __device__ void add(Partial& all, int first, int stride, int left, int column) const {
    Loaded loaded[Count];
    float raised = kNoScore;
#pragma unroll
    for (int i = 0; i < Count; ++i) loaded[i] = load(first + min(i, left - 1) * stride, column);
#pragma unroll
    for (const Loaded& each : loaded) raised = fmaxf(raised, each.ends.x);
    Partial together{raised};
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      together.add_scaled(loaded[i].partial(), i < left ? ptx::exp2(loaded[i].ends.x - raised) : 0);
    }
    all.add(together);
  }

  // Adds up the record `first` and so many `others`, which lie evenly apart from `second` on.
  __device__ Partial merged(int first, int second, int stride, int others, int column) const {
    const Loaded of_first = load(first, column);
    Partial all;
    if (others <= 3) {
      if (others) add<3>(all, second, stride, others, column);
    } else if (others <= 7) {
      add<7>(all, second, stride, others, column);
    } else {
#pragma unroll 1
      for (int i = 0; i < others; i += 16)
        add<16>(all, second + i * stride, stride, others - i, column);
    }
    all.add(of_first.partial());
    return all;
  }
};
