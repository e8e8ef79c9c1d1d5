// LoRA on the GEMM pipeline. For up to 64 rows of x, one launch gives x W and x A from one pass
// over k (low_rank.cuh). For more, a first launch writes alpha x A, and the second runs its main
// loop on past k, with that for x and B for the weights. Limit: memory bandwidth for small M; the
// tensor cores for large M.
#include <held_tile.cuh>

#include "low_rank.cuh"

// A low tile uses a, and a tall one b and xa.
struct Maps {
  ptx::TensorMap w, x, a, b, xa;
};

// y[m,n] = scale x w^T, with the update in `groups` of 16 ranks.
struct Job {
  Output<Value> y;
  const Value* b;
  int b_pitch, groups;
  float scale, alpha;
};

template <typename T>
struct Operands {
  using Element = Value;
  const Maps& maps;
  int a_rows;

  __device__ static Source at(int step, const Plan& plan, const ptx::TensorMap& main,
                              const ptx::TensorMap& tail) {
    if (T::kTransposed || step < plan.weight_steps) return {main, step * kStepElements<Value>};
    return {tail, (step - plan.weight_steps) * kStepElements<Value>};
  }
  __device__ int weights_top(int) const { return 0; }
  __device__ Source weights_at(int step, const Plan& plan) const {
    return at(step, plan, maps.w, maps.b);
  }
  __device__ Source x_at(int step, const Plan& plan) const {
    return at(step, plan, maps.x, maps.xa);
  }
  __device__ int companion_bytes() const { return a_rows * kSwizzleBytes; }

  __device__ void load_companion(const Plan& plan, int stage, int, int step, uint64_t* full) const {
    if (a_rows == 0) return;
    uint8_t* const to =
        plan.shared<uint8_t>(stage * plan.stage_bytes + plan.tile_n * kSwizzleBytes);
    ptx::load_box(to, maps.a, step * kStepElements<Value>, 0, full,
                  ptx::l2_policy(/*evict_first=*/false));
  }

  __device__ void prefetch_maps() const {
    ptx::prefetch_map(maps.x), ptx::prefetch_map(maps.w);
    if (a_rows) ptx::prefetch_map(maps.a);
  }
};

template <typename T>
__device__ inline void consume(const Job& job, Consumer<T> me) {
  if constexpr (T::kTransposed) {
    me.plan.schedule.for_each_segment(me.plan.worker(), [&](Segment segment) {
      LowRank<T> update{me, job.groups};
      update.load_b(job.b, job.b_pitch, job.y.n, me.corner_of(segment).n);
      const OutputTile<Value> tile = me.tile_of(segment, job.y);
      ptx::wait_for_previous_kernel();
      float sums[T::kSums];
      accumulate_stages<T, Value>(me.ring, me.stages(), me.warp, segment.steps, sums);
      if (job.groups) update.apply(job.alpha, sums);
      if (!me.gather(sums, segment, tile.size)) return;
#pragma unroll
      for (float& sum : sums) sum *= job.scale;
      store_tile<T>(sums, me.warp, me.is_whole(segment), me.staging(), tile);
    });
  } else {
    multiply_tall_tiles(me, job.y);
  }
}

#define DEFINE_KERNEL(NAME, THREADS, BLOCKS, ...)                                     \
  extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) fused_wgmma_##NAME(   \
      const __grid_constant__ HeadStart head, const __grid_constant__ Plan plan,      \
      const __grid_constant__ Job job, const __grid_constant__ Maps maps) {           \
    using T = Tile<__VA_ARGS__>;                                                      \
    const Operands<T> operands{maps, T::kTransposed ? 16 * job.groups : 0};           \
    run_pipeline<T>(head, plan, operands, [&](Consumer<T> me) { consume(job, me); }); \
  }

DEFINE_KERNEL(m16, 448, 2, 16)
DEFINE_KERNEL(m32, 448, 1, 32)
DEFINE_KERNEL(m64, 448, 1, 64)
DEFINE_KERNEL(128x128, 384, 1, 128, 128)
DEFINE_KERNEL(128x256, 384, 1, 128, 256)

// From either layout.
extern "C" __global__ void pack_weights(Factor w, uint4* packed, int tile_n) {
  pack_stage(packed, w.width, w.depth * sizeof(Value), tile_n, [&](int64_t row, int byte) {
    const auto pair = [&](int i) {
      const int k = byte / sizeof(Value) + 2 * i;
      return round_pair(static_cast<Value*>(nullptr), w(k, row), w(k + 1, row));
    };
    return uint4{pair(0), pair(1), pair(2), pair(3)};
  });
}

// A factor as to[width, pitch], padded with zeros.
extern "C" __global__ void to_rows(Factor from, Value* to, int pitch) {
  const int64_t i = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i >= static_cast<int64_t>(from.width) * pitch) return;
  to[i] = static_cast<Value>(i % pitch < from.depth ? from(i % pitch, i / pitch) : 0.0f);
}
