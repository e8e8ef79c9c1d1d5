// Partial sums on their way between blocks. A record has a row's sums, and then its largest score
// and its total. Their bits are stored inverted, so no word of a record is zero. Where records are
// zero beforehand, a reader therefore needs no fence: it reads until all words are there.
#pragma once
#include <ptx/global.cuh>
#include <ptx/wgmma.cuh>

#include "softmax.cuh"

template <int D>
struct Records {
  static constexpr int kQuads = D / 4 + 1;
  uint4* start;

  __device__ static uint4 encoded(float4 v) {
    const auto bits = [](float value) {
      return max(~__float_as_uint(value), 1u);
    };  // NaN stays so.
    return {bits(v.x), bits(v.y), bits(v.z), bits(v.w)};
  }
  __device__ static float decoded(uint32_t bits) { return __uint_as_float(~bits); }

  __device__ void put(int record, int column, uint4 sums, uint4 ends) const {
    ptx::store_relaxed(start + record * kQuads + column / 4, sums);
    if (column == 0) ptx::store_relaxed(start + record * kQuads + D / 4, ends);
  }
  __device__ void store(int record, int column, const Partial& partial) const {
    put(record, column, encoded(partial.sums), encoded({partial.largest, partial.total, 0, 0}));
  }

  // The record `first`, and then others that lie evenly apart from `second` on.
  struct Parts {
    int count, first, second, stride;
    __device__ int operator[](int i) const { return i == 0 ? first : second + (i - 1) * stride; }
  };

  // `Count` loads go out together. It adds as many parts as there are from `from` on, up to those.
  template <int Count>
  __device__ void add(Partial& all, Parts parts, int from, int column) const {
    uint4 sums[Count];
    uint2 ends[Count];
    for (uint32_t least = 0; least == 0;) {
      uint32_t place[] = {static_cast<uint32_t>(from)};
      ptx::pin(place);  // Or each address would keep two registers from round to round.
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        const uint4* const record =
            start + parts[min(static_cast<int>(place[0]) + i, parts.count - 1)] * kQuads;
        sums[i] = ptx::load_relaxed(record + column / 4),
        ends[i] = ptx::load_relaxed(reinterpret_cast<const uint2*>(record + D / 4));
      }
      least = 1;
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        least = min(least, min(min(sums[i].x, sums[i].y), min(sums[i].z, sums[i].w)));
        least = min(least, min(ends[i].x, ends[i].y));
      }
    }
    Partial together;
#pragma unroll
    for (const uint2& each : ends) together.largest = fmaxf(together.largest, decoded(each.x));
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const Partial part{
          decoded(ends[i].x),
          decoded(ends[i].y),
          {decoded(sums[i].x), decoded(sums[i].y), decoded(sums[i].z), decoded(sums[i].w)}};
      together.add_scaled(part,
                          from + i < parts.count ? ptx::exp2(part.largest - together.largest) : 0);
    }
    all.add(together);
  }

  __device__ Partial merged(Parts parts, int column) const {
    Partial all;
    if (parts.count <= 3) {
      add<3>(all, parts, 0, column);
    } else if (parts.count <= 8) {
      add<8>(all, parts, 0, column);
    } else {
#pragma unroll 1
      for (int from = 0; from < parts.count; from += 17) add<17>(all, parts, from, column);
    }
    return all;
  }

  __device__ void clear(Parts parts, int column) const {
    for (int i = 0; i < parts.count; ++i) put(parts[i], column, {}, {});
  }
};
