// The update in a low tile. A's rows lie below the tile's weight rows, so the main loop leaves x A
// in the sums of the warps that have those rows. They hand it to the others, which apply B.
//
// A block that has only a part of k applies B to its part of x A. The update is linear, so the
// usual reduction of the output then adds up all there is.
#pragma once
#include <epilogue.cuh>
#include <pipeline.cuh>
#include <ptx/mma.cuh>

#include "problem.cuh"

template <typename T>
struct LowRank {
  const Consumer<T>& me;
  int groups;  // Of 16 ranks. Each is one warp's rows of A.

  __device__ int weight_warps() const { return me.plan.tile_n / 16; }

  // This thread's part of B, as mma wants it. Only this thread uses it.
  __device__ uint4& fragment(int group) const {
    return me.plan.template shared<uint4>(
        me.plan.own_offset)[(me.warp * groups + group) * 32 + threadIdx.x % 32];
  }

  // b[n, pitch] has zeros beyond the rank, if it is wider.
  __device__ void load_b(const Value* b, int pitch, int n, int corner) const {
    constexpr int kAtOnce = 4;
    if (me.warp >= weight_warps()) return;
    const int lane = threadIdx.x % 32, row = corner + 16 * me.warp + lane / 4;
    const auto pair = [&](int64_t at_row, int r) -> uint32_t {
      if (at_row >= n || r >= pitch) return 0;
      const auto* const bits = reinterpret_cast<const uint16_t*>(b) + at_row * pitch + r;
      return pitch % 2 == 0 ? *reinterpret_cast<const uint32_t*>(bits)
                            : bits[0] | (r + 1 < pitch ? bits[1] << 16 : 0);
    };
#pragma unroll 1
    for (int first = 0; first < groups; first += kAtOnce) {
      uint4 loaded[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int r = 16 * (first + i) + lane % 4 * 2;
        loaded[i] = {pair(row, r), pair(row + 8, r), pair(row, r + 8), pair(row + 8, r + 8)};
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i < groups) fragment(first + i) = loaded[i];
      }
    }
  }

  __device__ void apply(float alpha, float (&sums)[T::kSums]) const {
    const int lane = threadIdx.x % 32, threads = 32 * me.plan.consumer_warps;
    if (me.warp >= weight_warps()) {
#pragma unroll
      for (float& sum : sums) sum *= alpha;
      stage_columns<T, Value>(sums, me.warp, me.staging());
    }
    ptx::named_barrier<4>(threads);
#pragma unroll 1
    for (int group = 0; group < (me.warp < weight_warps() ? groups : 0); ++group) {
      const uint4 b = fragment(group);
      const uint8_t* const xa = staging_columns<T>(me.staging(), weight_warps() + group) +
                                lane / 4 * kStagingPitch + lane % 4 * 4;
#pragma unroll
      for (int i = 0; i < T::kSums; i += 4) {  // Eight rows of x at a time.
        const auto* const words = reinterpret_cast<const uint32_t*>(xa + 2 * i * kStagingPitch);
        float d[4] = {sums[i], sums[i + 1], sums[i + 2], sums[i + 3]};
        ptx::mma(Formats<Value, Value>{}, d, {b.x, b.y, b.z, b.w}, {words[0], words[4]});
        sums[i] = d[0], sums[i + 1] = d[1], sums[i + 2] = d[2], sums[i + 3] = d[3];
      }
    }
    ptx::named_barrier<4>(threads);  // The output is staged in the same place.
  }
};
