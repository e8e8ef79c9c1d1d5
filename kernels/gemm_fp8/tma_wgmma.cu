// Warp specialisation: the copy engine streams operands through a ring in shared memory, and
// warpgroups multiply them as they arrive. One main loop serves every schedule.
// Limit: memory bandwidth for small M, where every weight is read once; the tensor cores for large
// M.
#include <epilogue.cuh>
#include <pipeline.cuh>

#include "block_scales.cuh"
#include "problem.cuh"

struct Maps {
  ptx::TensorMap w, x, x_scale;
};

// x's block scales come along with it.
template <typename T>
struct Operands {
  using Element = W;
  static constexpr bool kHasScales = kScaling == Scaling::block;
  const Maps& maps;

  __device__ int weights_top(int) const { return 0; }
  __device__ Source weights_at(int step, const Plan&) const {
    return {maps.w, step * kSwizzleBytes};
  }
  __device__ Source x_at(int step, const Plan&) const { return {maps.x, step * kSwizzleBytes}; }
  __device__ int companion_bytes() const { return kHasScales * T::kM * sizeof(float); }

  __device__ void load_companion(const Plan& plan, int stage, int row, int step,
                                 uint64_t* full) const {
    if (!kHasScales) return;
    float* const to = plan.shared<float>(plan.own_offset) + stage * kStageScales<T>;
    ptx::load_box(to, maps.x_scale, row, step, full, ptx::l2_policy(/*evict_first=*/false));
  }

  __device__ void prefetch_maps() const {
    ptx::prefetch_map(maps.x), ptx::prefetch_map(maps.w);
    if (kHasScales) ptx::prefetch_map(maps.x_scale);
  }
};

template <typename T>
__device__ inline void consume(const Problem& p, Consumer<T> me) {
  const Plan& plan = me.plan;
  ptx::wait_for_previous_kernel();
  const float common_scale = kScaling == Scaling::row ? 0 : p.outer_scale(0, 0);

  WeightScales<T> w_scales(p, me, plan.schedule.first_segment(plan.worker()));
  plan.schedule.for_each_segment(plan.worker(), [&](Segment segment) {
    const Place corner = me.corner_of(segment);
    const OutputTile<Y> tile = me.tile_of(segment, Output<Y>{p.y, p.m, p.n});
    float sums[T::kSums] = {};
    if constexpr (kScaling == Scaling::block) {
      multiply_scaled_stages(p, me, w_scales, sums);
      // After the output, this load would queue behind it.
      if (!segment.is_last) w_scales = {p, me, plan.schedule.after(segment)};
    } else {
      const auto ones = [](int) { return [](int) { return 1.0f; }; };
      multiply_stages<T, W, X>(me.ring, me.stages(), me.warp, segment.steps, ones, sums);
    }

    if (!me.gather(sums, segment, tile.size)) return;
#pragma unroll
    for (int i = 0; i < T::kSums; ++i) {
      const Place at = T::of_sum(me.warp, i);
      sums[i] *= kScaling != Scaling::row
                     ? common_scale
                     : p.outer_scale(min(corner.m + at.m, p.m - 1), min(corner.n + at.n, p.n - 1));
    }
    store_tile<T>(sums, me.warp, me.is_whole(segment), me.staging(), tile);
  });
}

// One build holds every tile, so that a new shape compiles nothing.
#define DEFINE_KERNEL(NAME, THREADS, BLOCKS, ...)                                                 \
  extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)                                   \
      tma_wgmma_##NAME(const __grid_constant__ HeadStart head, const __grid_constant__ Plan plan, \
                       const __grid_constant__ Problem p, const __grid_constant__ Maps maps) {    \
    using T = Tile<__VA_ARGS__>;                                                                  \
    run_pipeline<T>(head, plan, Operands<T>{maps}, [&](Consumer<T> me) { consume(p, me); });      \
  }

DEFINE_KERNEL(m16, 320, 2, 16)
DEFINE_KERNEL(m32, 320, 2, 32)
DEFINE_KERNEL(m64, 320, 1, 64)
DEFINE_KERNEL(128x64, 384, 1, 128, 64)
DEFINE_KERNEL(128x96, 384, 1, 128, 96)
DEFINE_KERNEL(128x128, 384, 1, 128, 128)
DEFINE_KERNEL(128x144, 384, 1, 128, 144)
DEFINE_KERNEL(128x160, 384, 1, 128, 160)
DEFINE_KERNEL(128x192, 384, 1, 128, 192)
DEFINE_KERNEL(256x128, 384, 1, 256, 128)

extern "C" __global__ void pack_weights(const W* w, uint4* packed, int n, int k, int tile_n) {
  pack_stage(packed, n, k, tile_n, [&](int64_t row, int byte) {
    return *reinterpret_cast<const uint4*>(w + row * k + byte);
  });
}
