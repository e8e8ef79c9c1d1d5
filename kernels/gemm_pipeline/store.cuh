// When a finished tile is written: at once, during the next tile's first steps, or by TMA.
//
// The consumer loop calls start() before a segment's main loop and finish() after it. The main loop
// calls overlap() after each of its first kOverlappedSteps steps. `tile` is the segment's part of
// the output by the time that the main loop ends. It calls drain() after a warp's last segment.
#pragma once
#include <gemm_pipeline/consumer.cuh>
#include <ptx/bulk_copy.cuh>

namespace gemm_pipeline {

template <typename T, typename Y>
struct ImmediateStore {
  static constexpr int kOverlappedSteps = 0;
  Y y;
  const ptx::TensorMap& map;
  TileOf<Y> tile;

  __device__ void start(const Consumer<T>& me, Segment segment) { tile = me.tile_of(segment, y); }
  __device__ void drain() {}

  __device__ void finish(const Consumer<T>& me, Segment segment,
                         const float (&acc)[T::kAccumulators], bool is_finished) {
    if (is_finished) store_tile<T>(acc, me.warp, me.is_whole(segment), me.staging(), tile);
  }
};

// For tall tiles. A finished tile waits in registers, rounded, and leaves one strip at a time while
// the tensor cores work on the next. Written at once, it would keep them idle.
template <typename T, typename Y>
struct DeferredStore {
  using Element = ElementOf<Y>;
  static constexpr int kOverlappedSteps = kStrips<T>;
  Y y;
  const ptx::TensorMap& map;
  TileOf<Y> tile{};  // Until overlap() has written all strips, that of the waiting tile.
  uint32_t rounded[T::kAccumulators / 2];

  __device__ void start(const Consumer<T>&, Segment) {}
  __device__ void drain() {}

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

// stmatrix stores 16 bits, and TMA every column.
template <typename Y>
constexpr bool kSuitsTma = sizeof(ElementOf<Y>) == 2 && Y::kSums == 1;

// For tall tiles. Each warp stages one strip of 16 rows after another in a ring of `Bytes`, and TMA
// writes them from there, the last ones during the next tile's main loop. A strip is one box, and
// is swizzled by its width, so that stmatrix meets no bank conflicts.
template <typename T, typename Y, int Bytes>
struct TmaStore : ImmediateStore<T, Y> {
  static constexpr int kWidth = T::kColumns % 64 == 0 ? 64 : T::kColumns % 32 == 0 ? 32 : 16;
  static constexpr int kOfASlab = T::kColumns / kWidth, kAll = kOfASlab * T::kSlabs;
  static constexpr int kStripBytes = 16 * kWidth * 2, kPlaces = Bytes / kStripBytes;

  __device__ static bool issues() { return threadIdx.x % 32 == 0; }

  template <int ButNewest = 0>
  __device__ void drain() {
    if (issues()) ptx::wait_until_stores_have_read<ButNewest>();
    __syncwarp();
  }

  template <typename Pairs>
  __device__ static void stage_strip(Pairs pair, int strip, uint8_t* to) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int square = 0; square < kWidth / 16; ++square) {
      const int first = 4 * (strip * kWidth / 16 + square);
      const uint32_t pairs[] = {pair(first), pair(first + 1), pair(first + 2), pair(first + 3)};
      const int byte = lane % 16 * 2 * kWidth + 32 * square + lane / 16 * 16;
      ptx::store_matrices(to + (byte ^ (byte / 128 % (kWidth / 8) * 16)), pairs, false);
    }
  }

  __device__ void finish(const Consumer<T>& me, Segment segment,
                         const float (&acc)[T::kAccumulators], bool is_finished) {
    if (!is_finished) return;
    uint8_t* const staging = me.staging() + me.warp * Bytes;
    const Coord corner = me.corner_of(segment, this->y), size = this->tile.size;
    const int matrix = me.matrix_of(segment, this->y);
    drain();
#pragma unroll
    for (int strip = 0; strip < kAll; ++strip) {
      uint8_t* const place = staging + strip % kPlaces * kStripBytes;
      if (strip >= kPlaces) drain<kPlaces - 1>();
      stage_strip(pairs_of<ElementOf<Y>>(acc), strip, place);
      ptx::fence_before_stores();
      __syncwarp();
      const Coord at{T::first_row(me.warp, strip / kOfASlab), strip % kOfASlab * kWidth};
      if (issues() && at.m < size.m && at.n < size.n) {
        ptx::store_box(place, this->map, {corner.n + at.n, corner.m + at.m, matrix});
      }
      if (issues()) ptx::commit_stores();
    }
  }
};

}  // namespace gemm_pipeline
