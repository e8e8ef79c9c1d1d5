// The operands: where the producers find each stage of the weights and of x.
//
// An operation's Operands have the constructor and members of PlainOperands. They usually derive
// from it, and hide the members that differ.
#pragma once
#include <gemm_pipeline/config.cuh>
#include <gemm_pipeline/swizzle.cuh>
#include <ptx/bulk_copy.cuh>

namespace gemm_pipeline {

template <typename Element>
constexpr int kStepElements = kSwizzleBytes / sizeof(Element);

struct TmaSource {
  const ptx::TensorMap& map;
  int column;
};

// Row-major weights and x, through the tensor maps `w` and `x`.
template <typename Weight, typename Maps>
struct PlainOperands {
  using Element = Weight;
  const Maps& maps;

  template <typename Arguments>
  __device__ PlainOperands(const Arguments&, const Maps& maps) : maps(maps) {}

  // The first weight row for a row of tiles. It is not zero only in a batch.
  __device__ int weights_top(int tile_m) const { return 0; }

  __device__ TmaSource weights_at(int step, const KernelConfig&) const {
    return {maps.w, step * kStepElements<Element>};
  }
  __device__ TmaSource x_at(int step, const KernelConfig&) const {
    return {maps.x, step * kStepElements<Element>};
  }

  // Whatever else arrives with each stage of x, such as its scales, and completes on `full`.
  __device__ int extra_bytes() const { return 0; }
  __device__ void load_extra(const KernelConfig&, int stage, int row, int step,
                             uint64_t* full) const {}

  // Prefetches every tensor map that the first step uses.
  __device__ void prefetch_maps() const { ptx::prefetch_map(maps.x), ptx::prefetch_map(maps.w); }
};

}  // namespace gemm_pipeline
