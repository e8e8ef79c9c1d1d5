// The epilogue: what happens to a finished tile's accumulators before they are rounded and stored.
//
// An operation's Epilogue is a struct with
//
//   a constructor from the kernel's arguments, which runs once in each consumer thread, after the
//     wait for the previous kernel, and so may read any input;
//   operator()(float (&acc)[Count], position), which changes the accumulators in place.
//     position(i) is the row and column of acc[i] in the output, and may lie beyond its edge.
//
// It runs once for each element, after any split-K reduction.
#pragma once
#include <gemm_pipeline/tile.cuh>

namespace gemm_pipeline {

// Adds bias[column] to each element, where the operation has a bias.
template <int Count, typename Position, typename Element>
__device__ inline void add_bias(float (&acc)[Count], Position position, const Element* bias,
                                int n) {
#if RIDGEPOINT_HAS_BIAS
#pragma unroll
  for (int i = 0; i < Count; ++i) acc[i] += static_cast<float>(bias[min(position(i).n, n - 1)]);
#endif
}

}  // namespace gemm_pipeline
