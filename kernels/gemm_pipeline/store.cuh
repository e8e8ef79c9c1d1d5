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
  __device__ void overlap(const Consumer<T>&, Segment, int) {}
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

// For tall tiles of 16 bits. Each warp stages its rows in `Parts` parts, and TMA writes each from
// there. The last part leaves during the next tile's main loop. A strip of 16 rows is one box, and
// is swizzled by its width, so that stmatrix meets no bank conflicts.
template <typename T, typename Y, int Parts>
struct TmaStore : ImmediateStore<T, Y> {
  static_assert(sizeof(ElementOf<Y>) == 2, "stmatrix stores 16 bits");
  static_assert(Y::kSums == 1, "TMA stores every column");
  static constexpr int kWidth = T::kColumns % 64 == 0 ? 64 : T::kColumns % 32 == 0 ? 32 : 16;
  static constexpr int kOfASlab = T::kColumns / kWidth, kAll = kOfASlab * T::kSlabs;
  static constexpr int kOfAPart = (kAll + Parts - 1) / Parts, kStripBytes = 16 * kWidth * 2;

  __device__ static bool issues() { return threadIdx.x % 32 == 0; }

  __device__ void drain() {
    if (issues()) ptx::wait_until_stores_have_read();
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
    uint8_t* const staging = me.staging() + me.warp * kOfAPart * kStripBytes;
    const Coord corner = me.corner_of(segment, this->y), size = this->tile.size;
    const int matrix = me.matrix_of(segment, this->y);
#pragma unroll
    for (int first = 0; first < kAll; first += kOfAPart) {
      drain();
#pragma unroll
      for (int i = 0; i < kOfAPart && first + i < kAll; ++i) {
        stage_strip(pairs_of<ElementOf<Y>>(acc), first + i, staging + i * kStripBytes);
      }
      ptx::fence_before_stores();
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kOfAPart && first + i < kAll; ++i) {
        const Coord at{T::first_row(me.warp, (first + i) / kOfASlab),
                       (first + i) % kOfASlab * kWidth};
        if (!issues() || size.m <= at.m || size.n <= at.n) continue;
        ptx::store_box(staging + i * kStripBytes, this->map,
                       {corner.n + at.n, corner.m + at.m, matrix});
      }
      if (issues()) ptx::commit_stores();
    }
  }
};

}  // namespace gemm_pipeline
