// The consumers of a 16-bit GEMM's tall tiles. A finished tile waits in registers, rounded, and
// leaves in strips while the tensor cores work on the next. Written at once, it would keep them
// idle.
#pragma once
#include <pipeline.cuh>

template <typename T, typename Element>
__device__ inline void multiply_tall_tiles(Consumer<T> me, Output<Element> y) {
  const Schedule& schedule = me.plan.schedule;
  Segment segment = schedule.first_segment(me.plan.worker());
  OutputTile<Element> tile = me.tile_of(segment, y);
  ptx::wait_for_previous_kernel();
  float sums[T::kSums];
  accumulate_stages<T, Element>(me.ring, me.stages(), me.warp, segment.steps, sums);
#pragma unroll 1
  while (true) {
    if (!me.gather(sums, segment, tile.size)) tile.size = {};
    if (segment.is_last) {
      if (tile.size.m > 0) store_tile<T>(sums, me.warp, me.is_whole(segment), me.staging(), tile);
      return;
    }
    uint32_t held[T::kSums / 2];
#pragma unroll
    for (int i = 0; i < T::kSums / 2; ++i) held[i] = pairs_of<Element>(sums)(i);
    const auto write = [&](int strip) {
      store_strip<T>([&](int i) { return held[i]; }, strip, me.warp, me.staging(), tile);
      if (strip == kStrips<T> - 1) tile = me.tile_of(segment, y);
    };
    segment = schedule.after(segment);
    accumulate_stages<T, Element, kStrips<T>>(me.ring, me.stages(), me.warp, segment.steps, sums,
                                              write);
  }
}
