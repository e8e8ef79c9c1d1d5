// The main loop with block scales: each stage's sums are scaled as they move to FP32.
#pragma once
#include <main_loop.cuh>

#include "problem.cuh"

// x's scales arrive with each stage. The copy engine needs each such row aligned to 128 bytes.
template <typename T>
constexpr int kStageScales = T::kM < 32 ? 32 : T::kM;

// A tall tile that is not 128 wide reaches into a second block of weight rows.
template <typename T>
constexpr bool kStraddles = !T::kTransposed && T::kColumns != kScaleBlock;

// What one thread needs in one stage: a scale for each row of x that it has sums in, and where the
// tile straddles, for each square of 16 columns too. The first `border` squares take w_scales.x.
template <typename T>
struct StageScales {
  static constexpr int kRows = T::kTransposed ? T::kM / 4 : 2 * T::kSlabs;
  static constexpr int kSquares = kStraddles<T> ? T::kColumns / 16 : 1;
  float values[kSquares * kRows];

  __device__ StageScales(const float* x_scales, float2 w_scales, int border, int warp) {
#pragma unroll
    for (int i = 0; i < kRows; i += 2) {
      const float* x = x_scales + T::of_sum(warp, T::kTransposed ? 2 * i : i / 2 * T::kSlabSums).m;
      const float2 pair = T::kTransposed ? *reinterpret_cast<const float2*>(x) : float2{x[0], x[8]};
#pragma unroll
      for (int square = 0; square < kSquares; ++square) {
        const float w_scale = square == 0 || square < border ? w_scales.x : w_scales.y;
        values[square * kRows + i] = w_scale * pair.x;
        values[square * kRows + i + 1] = w_scale * pair.y;
      }
    }
    ptx::pin(values);
  }

  __device__ float operator()(int sum) const {
    if (T::kTransposed) return values[sum / 4 * 2 + sum % 2];
    return values[(kStraddles<T> ? sum / 8 : sum / T::kSlabSums) * 2 + sum / 2 % 2];
  }
};

// The weight rows of this warp start at `w_row`.
template <typename T>
__device__ inline void multiply_scaled_stages(Ring& ring, Stages stages, const float* x_scales,
                                              const Problem& p, int warp, int w_row, int first,
                                              int end, float (&sums)[T::kSums]) {
  const int border = (kScaleBlock - w_row % kScaleBlock) / 16;
  // Each lane holds the weights' scales of one step, loaded 32 steps before they are needed.
  const auto load_from = [&](int step) {
    const int at = min(step + static_cast<int>(threadIdx.x % 32), end - 1) * kScaleBlock;
    return float2{p.w_inner_scale(min(w_row, p.n - 1), at),
                  kStraddles<T> ? p.w_inner_scale(min(w_row + kScaleBlock, p.n - 1), at) : 0};
  };
  float2 next = load_from(first);
#pragma unroll 1
  for (; first < end; first += 32) {
    const float2 held = next;
    next = load_from(first + 32);
    const auto scales_of = [&](int step) {
      const float2 w_scales{__shfl_sync(~0u, held.x, step),
                            kStraddles<T> ? __shfl_sync(~0u, held.y, step) : 0};
      return StageScales<T>(x_scales + ring.stage * kStageScales<T>, w_scales, border, warp);
    };
    multiply_stages<T, W, X>(ring, stages, warp, min(32, end - first), scales_of, sums);
  }
}
