// The GEMM pipeline with nothing added, for the layout nt. A batch is one tall x, whose tiles each
// find their own weights.
// Limit: the tensor cores for large M; memory bandwidth for small M, or a short k.
#include <held_tile.cuh>
#include <pipeline.cuh>

using Value = DTYPE;

struct Maps {
  ptx::TensorMap w, x;
};

struct Job {
  Output<Value> y;           // Its rows count through all batches.
  Divisor tiles_of_a_batch;  // Along M.
};

struct Operands {
  using Element = Value;
  const Maps& maps;
  const Job& job;

  __device__ int weights_top(int tile_m) const {
    return job.tiles_of_a_batch.divide(tile_m) * job.y.n;
  }
  __device__ Source weights_at(int step, const Plan&) const {
    return {maps.w, step * kStepElements<Value>};
  }
  __device__ Source x_at(int step, const Plan&) const {
    return {maps.x, step * kStepElements<Value>};
  }
  __device__ int companion_bytes() const { return 0; }
  __device__ void load_companion(const Plan&, int, int, int, uint64_t*) const {}
  __device__ void prefetch_maps() const { ptx::prefetch_map(maps.x), ptx::prefetch_map(maps.w); }
};

template <typename T>
__device__ inline void consume(const Job& job, Consumer<T> me) {
  if constexpr (T::kTransposed) {
    ptx::wait_for_previous_kernel();
    me.plan.schedule.for_each_segment(me.plan.worker(), [&](Segment segment) {
      float sums[T::kSums];
      const OutputTile<Value> tile = me.tile_of(segment, job.y);
      accumulate_stages<T, Value>(me.ring, me.stages(), me.warp, segment.steps, sums);
      if (!me.gather(sums, segment, tile.size)) return;
      store_tile<T>(sums, me.warp, me.is_whole(segment), me.staging(), tile);
    });
  } else {
    multiply_tall_tiles(me, job.y);
  }
}

#define DEFINE_KERNEL(NAME, THREADS, BLOCKS, ...)                                                 \
  extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)                                   \
      tma_wgmma_##NAME(const __grid_constant__ HeadStart head, const __grid_constant__ Plan plan, \
                       const __grid_constant__ Job job, const __grid_constant__ Maps maps) {      \
    using T = Tile<__VA_ARGS__>;                                                                  \
    run_pipeline<T>(head, plan, Operands{maps, job}, [&](Consumer<T> me) { consume(job, me); });  \
  }

DEFINE_KERNEL(m16, 320, 2, 16)
DEFINE_KERNEL(m32, 320, 2, 32)
DEFINE_KERNEL(m64, 320, 1, 64)
DEFINE_KERNEL(128x64, 384, 1, 128, 64)
DEFINE_KERNEL(128x128, 384, 1, 128, 128)
DEFINE_KERNEL(128x192, 384, 1, 128, 192)
DEFINE_KERNEL(128x256, 384, 1, 128, 256)

extern "C" __global__ void pack_weights(const uint8_t* w, uint4* packed, int n, int row_bytes,
                                        int tile_n) {
  pack_stage(packed, n, row_bytes, tile_n, [&](int64_t row, int byte) {
    return *reinterpret_cast<const uint4*>(w + row * row_bytes + byte);
  });
}
