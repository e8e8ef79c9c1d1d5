// The epilogue: what happens to a finished tile's accumulators before they are rounded and stored.
//
// An operation's Epilogue is a struct with
//
//   a constructor from the kernel's arguments, which runs once in each consumer thread, after the
//     wait for the previous kernel, and so may read any input;
//   operator()(float (&acc)[Count], Positions<T> position), which changes the accumulators in
//   place.
//
// It runs once for each element, after any split-K reduction, and in whole warps. It is usually a
// few of the functions below. If it starts with a factor that it reads, such as a row's scale, or
// ends with an addend, such as a residual, it can have scale_first() and add_last() with the same
// arguments: see EpilogueOfTile.
#pragma once
#include <common/activations.cuh>
#include <gemm_pipeline/tile.cuh>
#include <type_traits>

namespace gemm_pipeline {

// position(i) is the row of x and the weight row of acc[i], and may lie beyond their edges.
template <typename T>
struct Positions {
  Coord corner;
  int warp, matrix;

  __device__ Coord operator()(int i) const {
    const Coord within = T::position_of(warp, i);
    return {corner.m + within.m, corner.n + within.n};
  }
};

template <typename Epilogue, typename T, typename = void>
constexpr bool kAddsLast = false;
template <typename Epilogue, typename T>
constexpr bool kAddsLast<Epilogue, T, std::void_t<decltype(&Epilogue::template add_last<T>)>> =
    true;

template <typename Epilogue, typename T, typename = void>
constexpr bool kScalesFirst = false;
template <typename Epilogue, typename T>
constexpr bool
    kScalesFirst<Epilogue, T, std::void_t<decltype(&Epilogue::template scale_first<T>)>> = true;

// A tile of few rows has the registers to load its factors and addends before its main loop, and
// the next kernel then need not wait for those loads.
template <typename T, typename Epilogue>
struct EpilogueOfTile {
  static constexpr bool kLoadsEarly = T::kIsLow && T::kM <= 64;
  float factors[T::kAccumulators], addends[T::kAccumulators];

  __device__ EpilogueOfTile(const Epilogue& epilogue, Positions<T> position) {
    if constexpr (kLoadsEarly) {
#pragma unroll
      for (int i = 0; i < T::kAccumulators; ++i)
        factors[i] = 1, addends[i] = -0.0f;  // No bit changes.
      if constexpr (kScalesFirst<Epilogue, T>) epilogue.scale_first(factors, position);
      if constexpr (kAddsLast<Epilogue, T>) epilogue.add_last(addends, position);
    }
  }

  __device__ void run(float (&acc)[T::kAccumulators], const Epilogue& epilogue,
                      Positions<T> position) const {
    if constexpr (kScalesFirst<Epilogue, T> && kLoadsEarly) {
#pragma unroll
      for (int i = 0; i < T::kAccumulators; ++i) acc[i] *= factors[i];
    } else if constexpr (kScalesFirst<Epilogue, T>) {
      epilogue.scale_first(acc, position);
    }
    epilogue(acc, position);
    if constexpr (kAddsLast<Epilogue, T> && kLoadsEarly) {
#pragma unroll
      for (int i = 0; i < T::kAccumulators; ++i) acc[i] += addends[i];
    } else if constexpr (kAddsLast<Epilogue, T>) {
      epilogue.add_last(acc, position);
    }
  }
};

// Adds bias[column] to each element, where the operation has a bias.
template <int Count, typename Position, typename Element>
__device__ inline void add_bias(float (&acc)[Count], Position position, const Element* bias,
                                int n) {
#if RIDGEPOINT_HAS_BIAS
#pragma unroll
  for (int i = 0; i < Count; ++i) acc[i] += static_cast<float>(bias[min(position(i).n, n - 1)]);
#endif
}

// SwiGLU leaves each result in the place of its gate, and the store passes over the other places.
// In a tall tile a thread has both sums. In a low one, the up's is four lanes further on, and those
// two lanes each do one of two results.
template <activations::Kind Which, typename T>
__device__ inline void activate(float (&acc)[T::kAccumulators]) {
#pragma unroll
  for (int i = 0; i < T::kAccumulators; ++i) {
    if constexpr (Which == activations::Kind::gelu) {
      acc[i] = activations::gelu(acc[i]);
    } else if constexpr (Which == activations::Kind::swiglu && T::kTransposed) {
      if (i % 2) continue;
      const bool has_ups = threadIdx.x & 4;
      const float other = __shfl_xor_sync(~0u, has_ups ? acc[i] : acc[i + 1], 4);
      acc[i] = activations::silu(has_ups ? other : acc[i]) * (has_ups ? acc[i + 1] : other);
      acc[i + 1] = __shfl_xor_sync(~0u, acc[i], 4);
    } else if constexpr (Which == activations::Kind::swiglu) {
      if (i % 2 == 0) acc[i] = activations::silu(acc[i]) * acc[i + 1];
    }
  }
}

// Adds `residual`, which has the shape of the output `y`, where the operation has one.
template <typename T, typename Element, typename Y>
__device__ inline void add_residual(float (&acc)[T::kAccumulators], Positions<T> position,
                                    const Element* residual, int pitch, const Y& y) {
#if RIDGEPOINT_HAS_RESIDUAL
  residual += static_cast<int64_t>(position.matrix) * y.m * pitch;
#pragma unroll
  for (int i = 0; i < T::kAccumulators; ++i) {
    const Coord at = position(i);
    const Element* const row = residual + static_cast<int64_t>(min(at.m, y.m - 1)) * pitch;
    acc[i] += static_cast<float>(row[min(at.n, y.n - 1) / Y::kSums]);
  }
#endif
}

}  // namespace gemm_pipeline
