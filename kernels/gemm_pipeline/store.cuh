// When a finished tile is written: at once, or during the next tile's first steps.
//
// The consumer loop calls start() before a segment's main loop and finish() after it. The main loop
// calls overlap() after each of its first kOverlappedSteps steps. `tile` is the segment's part of
// the output by the time that the main loop ends.
#pragma once
#include <gemm_pipeline/consumer.cuh>

namespace gemm_pipeline {

template <typename T, typename Element>
struct ImmediateStore {
  static constexpr int kOverlappedSteps = 0;
  Output<Element> y;
  OutputTile<Element> tile;

  __device__ void start(const Consumer<T>& me, Segment segment) { tile = me.tile_of(segment, y); }
  __device__ void overlap(const Consumer<T>&, Segment, int) {}

  __device__ void finish(const Consumer<T>& me, Segment segment,
                         const float (&acc)[T::kAccumulators], bool is_finished) {
    if (is_finished) store_tile<T>(acc, me.warp, me.is_whole(segment), me.staging(), tile);
  }
};

// For tall tiles. A finished tile waits in registers, rounded, and leaves one strip at a time while
// the tensor cores work on the next. Written at once, it would keep them idle.
template <typename T, typename Element>
struct DeferredStore {
  static constexpr int kOverlappedSteps = kStrips<T>;
  Output<Element> y;
  OutputTile<Element> tile{};  // Until overlap() has written all strips, that of the waiting tile.
  uint32_t rounded[T::kAccumulators / 2];

  __device__ void start(const Consumer<T>&, Segment) {}

  __device__ void overlap(const Consumer<T>& me, Segment segment, int strip) {
    if (tile.size.m > 0) {  // No tile is waiting during the first.
      store_strip<T>([&](int i) { return rounded[i]; }, strip, me.warp, me.staging(), tile);
    }
    if (strip == kOverlappedSteps - 1) tile = me.tile_of(segment, y);
  }

  __device__ void finish(const Consumer<T>& me, Segment segment,
                         const float (&acc)[T::kAccumulators], bool is_finished) {
    if (!is_finished) tile.size = {};
    if (segment.is_last && tile.size.m > 0) {
      store_tile<T>(acc, me.warp, me.is_whole(segment), me.staging(), tile);
    }
#pragma unroll
    for (int i = 0; i < T::kAccumulators / 2; ++i) rounded[i] = pairs_of<Element>(acc)(i);
  }
};

}  // namespace gemm_pipeline
