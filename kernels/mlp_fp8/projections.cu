// Both GEMMs on the pipeline, with SwiGLU and the residual in their epilogues. The activations have
// block scales whatever the weights have, since those are found without a pass over a whole row.
// Limit: memory bandwidth, as long as some kernel is loading weights at every moment.
#include <gemm_pipeline/block_scales.cuh>
#include <gemm_pipeline/kernel.cuh>
#include <quantise_fp8/in_a_chain.cuh>

#include "problem.cuh"

using namespace gemm_pipeline;

QUANTISE_IN_A_CHAIN(norm_and_quantise, true, bf16)
QUANTISE_IN_A_CHAIN(quantise, false, bf16)

struct Maps {
  ptx::TensorMap w, x, x_scale, y;
};

// The arguments of a GEMM whose output is a Y.
template <typename Y>
struct Projection {
  Weights w;
  void* y;
  int m, n;
  Groups groups;
  const bf16* residual;

  __device__ float w_inner_scale(int64_t row, int at) const { return w.scale(row, at); }
};

template <typename Y>
__device__ inline Y output_of(const Projection<Y>& p) {
  const Output<ElementOf<Y>, Y::kSums> plain{static_cast<ElementOf<Y>*>(p.y), p.m, p.n,
                                             p.n / Y::kSums};
  if constexpr (kIsQuantised<Y>) {
    return {plain, p.groups};
  } else {
    return plain;
  }
}

template <typename Y>
struct SwigluOrResidual {
  const Projection<Y>& p;

  __device__ explicit SwigluOrResidual(const Projection<Y>& p) : p(p) {}

  template <typename T>
  __device__ void operator()(float (&acc)[T::kAccumulators], Positions<T>) const {
    if constexpr (Y::kSums == 2) activate<activations::Kind::swiglu, T>(acc);
  }

  template <typename T>
  __device__ void add_last(float (&acc)[T::kAccumulators], Positions<T> position) const {
    if constexpr (Y::kSums == 1) add_residual(acc, position, p.residual, p.n, output_of(p));
  }
};

template <typename T, typename Y>
struct Parts {
  using Tile = T;
  using Operands = BlockScaledOperands<T, e4m3, Maps>;
  using MainLoop = BlockScaledLoop<T, e4m3, e4m3, Projection<Y>>;
  using Epilogue = SwigluOrResidual<Y>;
};

// projections.py appends each kernel within one of these namespaces.
#define PROJECTION(NAME, ...)                \
  namespace NAME {                           \
  using Arguments = Projection<__VA_ARGS__>; \
  template <typename T>                      \
  using Gemm = Parts<T, __VA_ARGS__>;        \
  }

PROJECTION(gate_up, Output<bf16, 2>)
PROJECTION(gate_up_fp8, QuantisedOutput<2>)
PROJECTION(down, Output<bf16>)

extern "C" __global__ void pack_weights(const uint8_t* w, uint4* packed, int n, int row_bytes,
                                        int tile_n, int64_t pitch) {
  pack_row_major(w, packed, n, row_bytes, tile_n, pitch);
}
