// The low-rank update in a low tile. A's rows lie below the tile's weight rows, so the main loop
// leaves x A in the accumulators of the warps that have those rows. They pass it through shared
// memory to the other warps, which multiply it by B.
//
// A block that has only a part of K applies B to its part of x A. The update is linear, so the
// usual reduction of the output then gives the whole result.
#pragma once
#include <gemm_pipeline/kernel.cuh>
#include <ptx/mma.cuh>

#include "problem.cuh"

using namespace gemm_pipeline;

template <typename T>
struct LowRank {
  static constexpr int kMostGroups = 8;
  const Consumer<T>& me;
  int groups;                  // Groups of 16 ranks. Each is one warp's rows of A.
  uint32_t b[kMostGroups][4];  // This thread's fragments of B, in mma's layout.

  __device__ int weight_warps() const { return me.config.tile_n / 16; }

  // Starts the loads of B, which then arrive during the main loop. `from` is [n, pitch], with zeros
  // in any columns beyond the rank.
  __device__ void load_b(const Value* from, int pitch, int n, int corner) {
    if (me.warp >= weight_warps()) return;
    const int lane = threadIdx.x % 32, top = corner + 16 * me.warp + lane / 4;
    specialise(pitch % 2 == 0, [&](auto has_pairs) {
#pragma unroll
      for (int group = 0; group < kMostGroups; ++group) {
        if (group == groups) break;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const int64_t row = min(top + i % 2 * 8, n - 1);
          const int r = 16 * group + i / 2 * 8 + lane % 4 * 2;
          const auto* const bits = reinterpret_cast<const uint16_t*>(from) + row * pitch + r;
          b[group][i] = r >= pitch        ? 0
                        : has_pairs.value ? *reinterpret_cast<const uint32_t*>(bits)
                                          : bits[0] | (r + 1 < pitch ? bits[1] << 16 : 0);
        }
      }
    });
  }

  __device__ void apply(float alpha, float (&acc)[T::kAccumulators]) const {
    const int lane = threadIdx.x % 32, threads = 32 * me.config.consumer_warps;
    if (me.warp >= weight_warps()) {
#pragma unroll
      for (float& value : acc) value *= alpha;
      stage_columns<T, Value>(acc, me.warp, me.staging());
      ptx::pass_barrier<4>(threads);
      ptx::named_barrier<5>(threads);  // Until x A has been read, nothing else may be staged there.
      return;
    }
    ptx::named_barrier<4>(threads);
#pragma unroll
    for (int group = 0; group < kMostGroups; ++group) {
      if (group == groups) break;
      const uint8_t* const xa = staging_columns<T>(me.staging(), weight_warps() + group) +
                                lane / 4 * kStagingPitch + lane % 4 * 4;
#pragma unroll
      for (int i = 0; i < T::kAccumulators; i += 4) {  // Eight rows of x at a time.
        const auto* const words = reinterpret_cast<const uint32_t*>(xa + 2 * i * kStagingPitch);
        float d[4] = {acc[i], acc[i + 1], acc[i + 2], acc[i + 3]};
        ptx::mma(Formats<Value, Value>{}, d, b[group], {words[0], words[4]});
        acc[i] = d[0], acc[i + 1] = d[1], acc[i + 2] = d[2], acc[i + 3] = d[3];
      }
    }
    ptx::pass_barrier<5>(threads);
  }
};
