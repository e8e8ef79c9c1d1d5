// Warp specialisation: the copy engine streams weights through a ring in shared memory, and
// warpgroups multiply them as they arrive.
// Limit: memory bandwidth. Every weight is read once for up to 128 rows of x.
//
// The weights and x have a producer warp each. In a chained launch the weights' producer does not
// wait for the previous kernel, so memory stays busy while that kernel drains.
#include <epilogue.cuh>
#include <main_loop.cuh>
#include <ptx/bulk_copy.cuh>
#include <ptx/cache.cuh>
#include <ptx/dependent_launch.cuh>

#include "problem.cuh"

struct Tuning {
  int tile_n;  // Weight rows in a tile: a multiple of 16, with a warpgroup for each 64.
  int stages;
  int packed;  // Problem::w is what pack_weights wrote.
  int evict_first;
  int release_steps;  // The next kernel is released this many steps before x's last copy.
};

__device__ inline int step_count(const Problem& p) {
  return (p.k + kSwizzleBytes - 1) / kSwizzleBytes;
}

// Calls visit(m0, n_tile, is_last) for each tile of this block.
template <int TileM, typename Visit>
__device__ inline void for_each_tile(const Problem& p, const Tuning& t, Visit visit) {
  for (int m0 = blockIdx.y * TileM; m0 < p.m; m0 += gridDim.y * TileM) {
    for (int n_tile = blockIdx.x; n_tile * t.tile_n < p.n; n_tile += gridDim.x) {
      visit(m0, n_tile, m0 + gridDim.y * TileM >= p.m && (n_tile + gridDim.x) * t.tile_n >= p.n);
    }
  }
}

template <int TileM>
__device__ inline void gemm(const ptx::TensorMap& w_map, const ptx::TensorMap& x_map,
                            const Problem& p, const Tuning& t) {
  const int warpgroups = blockDim.x / kWarpgroupThreads;
  const int warp = ptx::warp_index();
  const int w_producer = 4 * warpgroups, x_producer = w_producer + 1;
  if (warp == w_producer && !t.packed && ptx::elect_one()) ptx::prefetch_map(w_map);
  if (warp == x_producer && ptx::elect_one()) ptx::prefetch_map(x_map);

  // Shared memory: the stages (weights, then x), the epilogue's staging rows, the barriers.
  const int x_offset = warpgroups * kWarpgroupRows * kSwizzleBytes;
  const int stage_bytes = x_offset + TileM * kSwizzleBytes;
  uint8_t* const stages = ptx::dynamic_shared();
  uint8_t* const staging = stages + t.stages * stage_bytes;
  Ring ring{reinterpret_cast<uint64_t*>(staging + warpgroups * TileM * kStagingPitch), t.stages};
  ring.init(/*producers=*/2, /*consumers=*/4 * warpgroups);
  const int steps = step_count(p);

  if (warp == w_producer) {
    if (!ptx::elect_one()) return;
    const uint64_t policy = ptx::l2_policy(t.evict_first);
    const int bytes = t.tile_n * kSwizzleBytes;
    for_each_tile<TileM>(p, t, [&](int, int n_tile, bool) {
      const __nv_fp8_e4m3* packed = p.w + static_cast<int64_t>(n_tile) * steps * bytes;
      for (int step = 0; step < steps; ++step, ring.advance()) {
        uint8_t* const stage = stages + ring.stage * stage_bytes;
        ring.claim(bytes);
        if (t.packed) {
          ptx::load_bulk(stage, packed + static_cast<int64_t>(step) * bytes, bytes, ring.full(),
                         policy);
        } else {
          ptx::load_box(stage, w_map, step * kSwizzleBytes, n_tile * t.tile_n, ring.full(), policy);
        }
      }
    });
  } else if (warp == x_producer) {
    if (!ptx::elect_one()) return;
    const uint64_t policy = ptx::l2_policy(/*evict_first=*/false);
    const int release_step = max(0, steps - 1 - t.release_steps);
    ptx::wait_for_previous_kernel();  // x is the previous kernel's output.
    for_each_tile<TileM>(p, t, [&](int m0, int, bool is_last) {
      for (int step = 0; step < steps; ++step, ring.advance()) {
        ring.claim(TileM * kSwizzleBytes);
        ptx::load_box(stages + ring.stage * stage_bytes + x_offset, x_map, step * kSwizzleBytes, m0,
                      ring.full(), policy);
        if (is_last && step == release_step) ptx::release_next_kernel();
      }
    });
  } else {
    const int warpgroup = warp / 4, first_row = warpgroup * kWarpgroupRows;
    const StageLayout layout{stages + first_row * kSwizzleBytes, stages + x_offset, stage_bytes};
    ptx::wait_for_previous_kernel();
    const float scale = p.scale();
    for_each_tile<TileM>(p, t, [&](int m0, int n_tile, bool) {
      float sums[TileM / 2] = {};
      multiply_stages(ring, layout, steps, sums);
      const int n0 = n_tile * t.tile_n + first_row;
      store_tile(sums, scale, staging + warpgroup * TileM * kStagingPitch,
                 {p.y + static_cast<int64_t>(m0) * p.n + n0, p.n, p.m - m0,
                  min(t.tile_n - first_row, p.n - n0)});
    });
  }
}

// One build holds every height of tile, so that a new shape compiles nothing.
#define DEFINE_KERNEL(TILE_M)                                                                      \
  extern "C" __global__ void __launch_bounds__(2 * kWarpgroupThreads + 64, 1) tma_wgmma_m##TILE_M( \
      const __grid_constant__ ptx::TensorMap w_map, const __grid_constant__ ptx::TensorMap x_map,  \
      const Problem p, const Tuning t) {                                                           \
    gemm<TILE_M>(w_map, x_map, p, t);                                                              \
  }

DEFINE_KERNEL(16)
DEFINE_KERNEL(32)
DEFINE_KERNEL(64)
DEFINE_KERNEL(128)

// Rewrites the weights as [tile][step][row][128 bytes], swizzled and padded with zeros, so that a
// stage is one contiguous copy. A block packs one stage.
extern "C" __global__ void pack_weights(const __nv_fp8_e4m3* w, uint4* packed, int n, int k,
                                        int tile_n) {
  constexpr int kPieces = kSwizzleBytes / 16;
  const int steps = (k + kSwizzleBytes - 1) / kSwizzleBytes;
  uint4* const stage = packed + static_cast<int64_t>(blockIdx.x) * tile_n * kPieces;
  for (int i = threadIdx.x; i < tile_n * kPieces; i += blockDim.x) {
    const int row = i / kPieces, piece = i % kPieces;
    const int64_t w_row = blockIdx.x / steps * tile_n + row;
    const int column = blockIdx.x % steps * kSwizzleBytes + 16 * piece;
    stage[row * kPieces + swizzled_piece(row, piece)] =
        w_row < n && column < k ? *reinterpret_cast<const uint4*>(w + w_row * k + column) : uint4{};
  }
}
