// The main loop with block scales: each stage's sums are scaled as they move to FP32.
#pragma once
#include <pipeline.cuh>

#include "problem.cuh"

// x's scales arrive with each stage. The copy engine needs each such row aligned to 128 bytes.
template <typename T>
constexpr int kStageScales = T::kM < 32 ? 32 : T::kM;

// A tall tile whose width does not divide 128 reaches into a second block of weight rows.
template <typename T>
constexpr bool kStraddles = !T::kTransposed && kScaleBlock % T::kColumns != 0;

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
      float both[] = {w_scales.x * pair.x, w_scales.x * pair.y, w_scales.y * pair.x,
                      w_scales.y * pair.y};
      if (kStraddles<T>) ptx::pin(both);  // Or the choice moves to the slow uniform registers.
#pragma unroll
      for (int square = 0; square < kSquares; ++square) {
        const bool is_before = square == 0 || square < border;
        values[square * kRows + i] = is_before ? both[0] : both[2];
        values[square * kRows + i + 1] = is_before ? both[1] : both[3];
      }
    }
    ptx::pin(values);
  }

  __device__ float operator()(int sum) const {
    if (T::kTransposed) return values[sum / 4 * 2 + sum % 2];
    return values[(kStraddles<T> ? sum / 8 : sum / T::kSlabSums) * 2 + sum / 2 % 2];
  }
};

// The weights' scales of a warp's segment. Each lane holds those of one step, loaded 32 steps
// before they are needed.
template <typename T>
struct WeightScales {
  int row, first, end;  // The warp's first weight row, and the steps.
  float2 next;

  __device__ WeightScales(const Problem& p, const Consumer<T>& me, Segment segment)
      : row(me.corner_of(segment).n + me.corner().n),
        first(segment.first_step),
        end(first + segment.steps) {
    load(p, first);
  }

  __device__ void load(const Problem& p, int step) {
    if (kScaling != Scaling::block) return;
    const int at = min(step + static_cast<int>(threadIdx.x % 32), end - 1) * kScaleBlock;
    next = {p.w_inner_scale(min(row, p.n - 1), at),
            kStraddles<T> ? p.w_inner_scale(min(row + kScaleBlock, p.n - 1), at) : 0};
  }
};

template <typename T>
__device__ inline void multiply_scaled_stages(const Problem& p, Consumer<T>& me, WeightScales<T> w,
                                              float (&sums)[T::kSums]) {
  const float* const x_scales = me.plan.template shared<float>(me.plan.own_offset);
  // All lanes get the same. If the compiler could tell, it would use the slow uniform registers.
  const int border = (kScaleBlock + 15 - (w.row + threadIdx.x % 16) % kScaleBlock) / 16;
#pragma unroll 1
  for (int first = w.first; first < w.end; first += 32) {
    const float2 held = w.next;
    w.load(p, first + 32);
    const auto scales_of = [&](int step) {
      const float2 w_scales{__shfl_sync(~0u, held.x, step),
                            kStraddles<T> ? __shfl_sync(~0u, held.y, step) : 0};
      return StageScales<T>(x_scales + me.ring.stage * kStageScales<T>, w_scales, border, me.warp);
    };
    multiply_stages<T, W, X>(me.ring, me.stages(), me.warp, min(32, w.end - first), scales_of,
                             sums);
  }
}
