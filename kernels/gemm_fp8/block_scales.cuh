// The main loop with block scales: each stage's sums are scaled as they move to FP32.
#pragma once
#include <main_loop.cuh>

#include "problem.cuh"

// x's scales arrive with each stage. The copy engine needs each such row aligned to 128 bytes.
template <typename T>
constexpr int kStageScales = T::kM < 32 ? 32 : T::kM;

// What one thread needs in one stage: a scale for each row of x that it has sums in.
template <typename T>
struct StageScales {
  static constexpr int kRows = T::kTransposed ? T::kM / 4 : 2 * T::kSlabs;
  float values[kRows];

  __device__ StageScales(const float* x_scales, float w_scale, int warp) {
#pragma unroll
    for (int i = 0; i < kRows; i += 2) {
      const float* x = x_scales + T::of_sum(warp, T::kTransposed ? 2 * i : i / 2 * T::kSlabSums).m;
      const float2 pair = T::kTransposed ? *reinterpret_cast<const float2*>(x) : float2{x[0], x[8]};
      values[i] = w_scale * pair.x, values[i + 1] = w_scale * pair.y;
    }
  }

  __device__ float operator()(int sum) const {
    return values[T::kTransposed ? sum / 4 * 2 + sum % 2 : sum / T::kSlabSums * 2 + sum / 2 % 2];
  }
};

// All weight rows of a warp lie in one scale block, that of `w_row`.
template <typename T>
__device__ inline void multiply_scaled_stages(Ring& ring, Stages stages, const float* x_scales,
                                              const Problem& p, int warp, int w_row, int first,
                                              int end, float (&sums)[T::kSums]) {
  // Each lane holds the weights' scale of one step, loaded 32 steps before it is needed.
  const auto load_from = [&](int step) {
    const int mine = min(step + static_cast<int>(threadIdx.x % 32), end - 1);
    return p.w_inner_scale(min(w_row, p.n - 1), mine * kScaleBlock);
  };
  float next = load_from(first);
#pragma unroll 1
  for (; first < end; first += 32) {
    const float held = next;
    next = load_from(first + 32);
    const auto scales_of = [&](int step) {
      const float w_scale = __shfl_sync(~0u, held, step);
      return StageScales<T>(x_scales + ring.stage * kStageScales<T>, w_scale, warp);
    };
    multiply_stages<T, W, X>(ring, stages, warp, min(32, end - first), scales_of, sums);
  }
}
