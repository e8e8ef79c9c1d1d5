// Warp specialisation: TMA streams the operands through a ring of stages in shared memory, and
// warpgroups multiply each stage with wgmma as it arrives.
// Limit: memory bandwidth for small M, where each weight is read once; else the tensor cores.
#include <gemm_pipeline/block_scales.cuh>
#include <gemm_pipeline/kernel.cuh>

#include "problem.cuh"

using namespace gemm_pipeline;
using Arguments = Problem;

enum class Accumulation { fp32, fast };

struct Maps {
  ptx::TensorMap w, x, x_scale, y;
#if RIDGEPOINT_MATRICES > 1
  ptx::TensorMap w_2, w_3;
#endif
};

template <typename Base>
struct StackedOperands : Base {
  const Stack& stack;

  __device__ StackedOperands(const Problem& p, const Maps& maps) : Base(p, maps), stack(p.stack) {}

#if RIDGEPOINT_MATRICES > 1
  __device__ TileWeights locate(TileWeights whole) const {
    const auto [matrix, row] = stack.find(whole.first_row);
    const Maps& maps = this->maps;
    return {nullptr, 0, static_cast<int>(row),
            matrix == 0   ? &maps.w
            : matrix == 1 ? &maps.w_2
                          : &maps.w_3};
  }
#endif
};

__device__ inline auto output_of(const Problem& p) {
  constexpr int kSums = activations::kSums<Problem::kActivation>;
  if constexpr (Problem::kFindsScales) {
    return QuantisedOutput<kSums>{{reinterpret_cast<e4m3*>(p.y), p.m, p.n, p.y_pitch},
                                  {p.groups.scales, p.groups.wide, p.groups.counters}};
  } else {
    return Output<Y, kSums>{p.y, p.m, p.n, p.y_pitch};
  }
}

// Applies the scales that do not change along K, and then whatever the options add.
struct ScaleEpilogue {
  static constexpr bool kVaries = kScaling == Scaling::row || kScaling == Scaling::channel ||
                                  Problem::kScalesRows || Stack::kMatrices > 1;
  static constexpr bool kIsNarrow = sizeof(Y) == 1;  // Only an FP8 result has a scale.
  const Problem& p;
  float common;  // The scale of every element, unless it varies.

  __device__ explicit ScaleEpilogue(const Problem& p)
      : p(p), common(kVaries ? 0 : p.outer_scale(0, 0)) {}

  template <typename T>
  __device__ void scale_first(float (&acc)[T::kAccumulators], Positions<T> position) const {
#pragma unroll
    for (int i = 0; i < T::kAccumulators; ++i) {
      const Coord at = position(i);
      acc[i] *= kVaries ? p.outer_scale(min(at.m, p.m - 1), min(at.n, p.n - 1)) : common;
    }
  }

  template <typename T>
  __device__ void operator()(float (&acc)[T::kAccumulators], Positions<T> position) const {
#pragma unroll
    for (int i = 0; RIDGEPOINT_HAS_BIAS && i < T::kAccumulators; ++i) {
      acc[i] += p.offset(min(position(i).n, p.n - 1));
    }
    activate<Problem::kActivation, T>(acc);
    if (kIsNarrow) add_residual(acc, position, p.residual, p.residual_pitch, output_of(p));
#pragma unroll
    for (float& value : acc) value *= p.last_scale();
  }

  template <typename T>
  __device__ void add_last(float (&acc)[T::kAccumulators], Positions<T> position) const {
    if (!kIsNarrow) add_residual(acc, position, p.residual, p.residual_pitch, output_of(p));
  }
};

template <typename T>
struct Gemm {
  static constexpr bool kBlockScaled = kScaling == Scaling::block;
  using Tile = T;
  using Operands = StackedOperands<
      std::conditional_t<kBlockScaled, BlockScaledOperands<T, W, Maps>, PlainOperands<W, Maps>>>;
  using PlainLoop = std::conditional_t<Accumulation::ACCUMULATION == Accumulation::fast,
                                       AccumulatingLoop<T, W, X>, PromotingLoop<T, W, X>>;
  using Loop = std::conditional_t<kBlockScaled, BlockScaledLoop<T, W, X, Problem>, PlainLoop>;
  using MainLoop =
      std::conditional_t<T::kIsWide && (kBlockScaled || Problem::kFindsScales), void, Loop>;
  using Epilogue = ScaleEpilogue;
};

extern "C" __global__ void pack_weights(const uint8_t* w, uint4* packed, int n, int row_bytes,
                                        int strip_rows, int64_t pitch) {
  pack_row_major(w, packed, n, row_bytes, strip_rows, pitch);
}
