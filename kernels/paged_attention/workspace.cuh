// Partial sums on their way between blocks. A record has a row's sums, and then its largest score
// and its total.
#pragma once
#include <ptx/global.cuh>

#include "softmax.cuh"

template <int D>
struct Records {
  static constexpr int kQuads = D / 4 + 1;
  float4* start;

  __device__ void store(int64_t record, int column, const Partial& partial) const {
    float4* const to = start + record * kQuads;
    ptx::store_l2(to + column / 4, partial.sums);
    if (column == 0) ptx::store_l2(to + D / 4, {partial.largest, partial.total, 0, 0});
  }

  // Adds up `count` records in order. Their loads go out eight at a time.
  template <typename RecordOf>
  __device__ Partial merged(int count, int column, RecordOf record_of) const {
    constexpr int kAtOnce = 8;
    Partial all;
    for (int first = 0; first < count; first += kAtOnce) {
      float4 sums[kAtOnce], ends[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const float4* const from = start + record_of(min(first + i, count - 1)) * kQuads;
        sums[i] = ptx::load_l2(from + column / 4), ends[i] = ptx::load_l2(from + D / 4);
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i < count) all.add({ends[i].x, ends[i].y, sums[i]});
      }
    }
    return all;
  }
};
