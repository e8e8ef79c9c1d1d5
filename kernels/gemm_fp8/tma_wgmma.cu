// Warp specialisation: TMA streams the operands through a ring of stages in shared memory, and
// warpgroups multiply each stage with wgmma as it arrives.
// Limit: memory bandwidth for small M, where each weight is read once; else the tensor cores.
#include <gemm_pipeline/kernel.cuh>

#include "block_scales.cuh"
#include "problem.cuh"

using namespace gemm_pipeline;
using Arguments = Problem;

struct Maps {
  ptx::TensorMap w, x, x_scale;
};

__device__ inline Output<Y> output_of(const Problem& p) { return {p.y, p.m, p.n}; }

// Applies the scales that do not change along K.
struct ScaleEpilogue {
  const Problem& p;
  float common;  // The scale of every element, unless the scales are by row.

  __device__ explicit ScaleEpilogue(const Problem& p)
      : p(p), common(kScaling == Scaling::row ? 0 : p.outer_scale(0, 0)) {}

  template <int Count, typename Position>
  __device__ void operator()(float (&acc)[Count], Position position) const {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const Coord at = position(i);
      acc[i] *=
          kScaling == Scaling::row ? p.outer_scale(min(at.m, p.m - 1), min(at.n, p.n - 1)) : common;
    }
  }
};

template <typename T>
struct Gemm {
  static constexpr bool kBlockScaled = kScaling == Scaling::block;
  using Tile = T;
  using Operands =
      std::conditional_t<kBlockScaled, BlockScaledOperands<T, Maps>, PlainOperands<W, Maps>>;
  using MainLoop = std::conditional_t<kBlockScaled, BlockScaledLoop<T>, PromotingLoop<T, W, X>>;
  using Epilogue = ScaleEpilogue;
};

extern "C" __global__ void pack_weights(const uint8_t* w, uint4* packed, int n, int row_bytes,
                                        int tile_n) {
  pack_row_major(w, packed, n, row_bytes, tile_n);
}
