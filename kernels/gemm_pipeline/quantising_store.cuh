// Stores the output as e4m3 with a scale for each 128 columns of a row, as the next GEMM takes it.
//
// A group of columns usually spans several warps, and may span tiles. So each warp leaves its
// results in L2 as FP32, and draws a ticket for each group that it touches. Whichever draws the
// last quantises that group. No warp waits, so any schedule works, and the result does not depend
// on which it is.
#pragma once
#include <common/fp8_group.cuh>
#include <gemm_pipeline/store.cuh>

namespace gemm_pipeline {

// structs.py mirrors this. A row of `wide` holds whole groups.
struct Groups {
  float* scales;       // [group][row], with the rows padded to a multiple of 4.
  float* wide;         // [row][column]
  uint32_t* counters;  // [row / 4][group]. Every tile starts at a multiple of 4 rows.
};

template <int Sums>
struct QuantisedOutput : Output<e4m3, Sums> {
  Groups groups;
};

template <typename Y>
constexpr bool kIsQuantised = std::is_same_v<Y, QuantisedOutput<Y::kSums>>;

template <typename T, typename Y>
struct QuantisingStore : ImmediateStore<T, Y> {
  // Both count weight rows. A warp's part of a tile starts at a multiple of kPart.
  static constexpr int kGroup = Fp8Group::kSize * Y::kSums;
  static constexpr int kPart = T::kTransposed ? 16 : T::kColumns;

  __device__ int group_count() const { return (this->y.n - 1) / kGroup + 1; }
  __device__ float* wide_row(int64_t row) const {
    return this->y.groups.wide + row * group_count() * Fp8Group::kSize;
  }

  // Quantises one group in the 16 rows from `top` on, as far as they lie before `end`.
  __device__ void quantise(int group, int top, int end) const {
    const Y& y = this->y;
    const int left = group * Fp8Group::kSize, columns = y.n / Y::kSums - left;
    top += threadIdx.x % 32 / Fp8Group::kLanes;
    Fp8Group rows[4] = {};
#pragma unroll
    for (int i = 0; i < 4 * Fp8Group::kQuads; ++i) {
      const int row = top + i / 4 * 4, column = Fp8Group::column_of(i % 4);
      if (row >= end || column >= columns) continue;
      const float4 v = ptx::load_l2(reinterpret_cast<float4*>(wide_row(row) + left + column));
      const int count = columns - column;
      rows[i / 4].quads[i % 4] = {v.x, count > 1 ? v.y : 0, count > 2 ? v.z : 0,
                                  count > 3 ? v.w : 0};
    }
    float* const scales = y.groups.scales + static_cast<int64_t>(group) * ((y.m + 3) / 4 * 4);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int64_t row = top + 4 * i;
      const float scale = Fp8Group::scale_for(rows[i].largest());
      if (row < end) rows[i].store(y.values + row * y.pitch + left, columns, scale);
      if (row / 4 * 4 < end && threadIdx.x % Fp8Group::kLanes == 0) scales[row] = scale;
    }
  }

  __device__ void finish(const Consumer<T>& me, Segment segment,
                         const float (&acc)[T::kAccumulators], bool is_finished) {
    const Y& y = this->y;
    const Coord corner = me.corner_of(segment, y), size = this->tile.size, mine = me.corner();
    if (!is_finished || mine.m >= size.m || mine.n >= size.n) return;
#pragma unroll
    for (int i = 0; i < T::kAccumulators; ++i) {
      const Coord at = T::position_of(me.warp, i);
      if (at.m < size.m && at.n < size.n && at.n % Y::kSums == 0) {
        wide_row(corner.m + at.m)[(corner.n + at.n) / Y::kSums] = acc[i];
      }
    }
    const int top = corner.m + mine.m, left = corner.n + mine.n;
    uint32_t* const counters = y.groups.counters + static_cast<int64_t>(top / 4) * group_count();
#pragma unroll 1
    for (int group = left / kGroup; group * kGroup < min(left + kPart, y.n); ++group) {
      const int first = group * kGroup, last = min(first + kGroup, y.n) - 1;
      if (!draws_last_ticket(counters + group, last / kPart - first / kPart + 1, true)) continue;
      // A warp has all rows of a low tile, or 16 in each slab of a tall one.
      constexpr int kApart = T::kTransposed ? 16 : kSlabRows;
      const int end = corner.m + size.m;
#pragma unroll 1
      for (int i = 0; i < (T::kTransposed ? T::kM / 16 : T::kSlabs); ++i) {
        if (top + i * kApart < end) quantise(group, top + i * kApart, end);
      }
    }
  }
};

}  // namespace gemm_pipeline
