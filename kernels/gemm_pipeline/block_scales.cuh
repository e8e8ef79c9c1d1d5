// The operands and the main loop for block scales. Each stage's partial sums are scaled as they are
// promoted to FP32. x's scales come through the tensor map `x_scale`. The arguments have `n`, and
// w_inner_scale(row, k) for the weights'. With their kInterleaves, even and odd weight rows have
// different scales, and no tile may straddle two blocks.
#pragma once
#include <gemm_pipeline/kernel.cuh>

namespace gemm_pipeline {

constexpr int kScaleRows = 128, kScaleDepth = 128;  // The block of weights that shares a scale.

// The room for x's scales in one stage, in floats. TMA needs each such row aligned to 128 bytes.
template <typename T>
constexpr int kStageScales = T::kM < 32 ? 32 : T::kM;

// Loads x's scales with each stage of x.
template <typename T, typename W, typename Maps>
struct BlockScaledOperands : PlainOperands<W, Maps> {
  using PlainOperands<W, Maps>::PlainOperands;

  __device__ int extra_bytes() const { return T::kM * sizeof(float); }

  __device__ void load_extra(const KernelConfig& config, int stage, int row, int step,
                             uint64_t* full) const {
    float* const to = config.shared<float>(config.layout.extra_offset) + stage * kStageScales<T>;
    ptx::load_box(to, this->maps.x_scale, row, step, full, ptx::l2_policy(/*evict_first=*/false));
  }

  __device__ void prefetch_maps() const {
    PlainOperands<W, Maps>::prefetch_maps();
    ptx::prefetch_map(this->maps.x_scale);
  }
};

// A tall tile whose width does not divide 128 reaches into a second block of weight rows.
template <typename T>
constexpr bool kStraddles = !T::kTransposed && kScaleRows % T::kColumns != 0;

// The scales that one thread needs in one stage: one for each row of x in its accumulators, and in
// a straddling tile one for each band of columns too. Tiles start at multiples of a band's width,
// so no band has two scales. Columns before `border` take w_scales.x, and the rest w_scales.y.
// Where rows interleave, the even columns are one band and the odd ones another.
template <typename T, bool Interleaves>
struct StageScales {
  static constexpr int kRows = T::kTransposed ? T::kM / 4 : 2 * T::kSlabs;
  static constexpr int kBand = kStraddles<T> ? T::kColumns & -T::kColumns : T::kColumns;
  static constexpr int kBands = Interleaves && !T::kTransposed ? 2 : T::kColumns / kBand;
  float values[kBands * kRows];

  __device__ StageScales(const float* x_scales, float2 w_scales, int border, int warp) {
#pragma unroll
    for (int i = 0; i < kRows; i += 2) {
      const float* x =
          x_scales + T::position_of(warp, T::kTransposed ? 2 * i : i / 2 * T::kSlabAccumulators).m;
      const float2 pair = T::kTransposed ? *reinterpret_cast<const float2*>(x) : float2{x[0], x[8]};
#pragma unroll
      for (int band = 0; band < kBands; ++band) {
        const bool is_before =
            band == 0 || (!Interleaves && band * kBand < kScaleRows && band * kBand < border);
        const float weight_scale = is_before ? w_scales.x : w_scales.y;
        values[band * kRows + i] = weight_scale * pair.x,
                              values[band * kRows + i + 1] = weight_scale * pair.y;
      }
    }
    ptx::pin(values);
  }

  __device__ float operator()(int i) const {
    if (T::kTransposed) return values[i / 4 * 2 + i % 2];
    if (Interleaves) return values[i % 2 * kRows + i / T::kSlabAccumulators * 2 + i / 2 % 2];
    return values[i / (kBand / 2) * 2 + i / 2 % 2];
  }
};

// The weights' scales of a warp's segment. Each lane holds those of one step, loaded 32 steps
// before they are needed.
template <typename T, typename Problem>
struct WeightScales {
  static constexpr bool kHasTwo = kStraddles<T> || Problem::kInterleaves;
  static constexpr int kToSecond = Problem::kInterleaves ? 1 : kScaleRows;  // In weight rows.
  int row, first, end;  // The warp's first weight row, and the steps.
  float2 next;

  __device__ WeightScales(const Problem& p, const Consumer<T>& me, Segment segment)
      : row(me.left_of(segment) + me.corner().n),
        first(segment.first_step),
        end(first + segment.steps) {
    load(p, first);
  }

  __device__ void load(const Problem& p, int step) {
    const int at = min(step + static_cast<int>(threadIdx.x % 32), end - 1) * kScaleDepth;
    next = {p.w_inner_scale(min(row, p.n - 1), at),
            kHasTwo ? p.w_inner_scale(min(row + kToSecond, p.n - 1), at) : 0};
  }
};

template <typename T, typename W, typename X, typename Problem>
struct BlockScaledLoop {
  static constexpr bool kOverlapsStores = false;
  const Problem& p;
  WeightScales<T, Problem> upcoming;  // For the next segment to run.

  __device__ BlockScaledLoop(const Problem& p, const Consumer<T>& me, Segment first)
      : p(p), upcoming(p, me, first) {}

  template <typename Store>
  __device__ void run(Consumer<T>& me, Segment segment, float (&acc)[T::kAccumulators], Store&) {
    WeightScales<T, Problem> w = upcoming;
    const float* const x_scales =
        ptx::held(me.config.template shared<float>(me.config.layout.extra_offset));
    // Held by lane, or the compiler would use uniform registers, which are slow here.
    const int border = ptx::held_by_lane(kScaleRows - w.row % kScaleRows);
    clear(acc);
#pragma unroll 1
    for (int first = w.first; first < w.end; first += 32) {
      const float2 held = w.next;
      w.load(p, first + 32);
      const auto scales_of = [&](int step) {
        float2 w_scales{__shfl_sync(~0u, held.x, step),
                        w.kHasTwo ? __shfl_sync(~0u, held.y, step) : 0};
        // In a transposed tile, all of a lane's weight rows are even, or all are odd.
        if (Problem::kInterleaves && T::kTransposed && threadIdx.x / 4 % 2) w_scales.x = w_scales.y;
        return StageScales<T, Problem::kInterleaves>(x_scales + me.ring.stage * kStageScales<T>,
                                                     w_scales, border, me.warp);
      };
      const int steps = ptx::held(min(32, w.end - first));
      promote_stages<T, W, X>(me.ring, me.stages(), me.warp, steps, scales_of, acc);
    }
    // Issued after this tile's stores, the load would queue behind them.
    if (!segment.is_last) upcoming = {p, me, me.config.schedule.after(segment)};
  }
};

}  // namespace gemm_pipeline
