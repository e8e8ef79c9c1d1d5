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

struct NoEpilogue {
  template <typename Arguments>
  __device__ explicit NoEpilogue(const Arguments&) {}

  template <int Count, typename Position>
  __device__ void operator()(float (&)[Count], Position) const {}
};

}  // namespace gemm_pipeline
