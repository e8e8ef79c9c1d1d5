// The floor of an operation that works in place: it reads and rewrites one operand, in step with an
// input of the same size if there is one. Memory is slower at that mix than at reading alone.
#include <ptx/dependent_launch.cuh>

#include "spans.cuh"

constexpr int kBlocksForTheRest = 64;

// `zero` is 0. The compiler cannot know, so each store has to wait for its loads.
template <int Pieces>
__device__ inline void update(const Traffic& traffic, Span updated, const uint4* partner,
                              bool evict_first, uint32_t zero) {
  auto* const pieces = reinterpret_cast<uint4*>(updated.start);
  const int64_t count = updated.bytes / 16;
  const int64_t first = static_cast<int64_t>(blockIdx.x) * blockDim.x * Pieces + threadIdx.x;
  const uint64_t policy = ptx::l2_policy(evict_first);
  ptx::wait_for_previous_kernel();
  ptx::release_next_kernel();

  uint4 old[Pieces] = {}, other[Pieces] = {};
#pragma unroll
  for (int i = 0; i < Pieces; ++i) {
    const int64_t piece = first + i * blockDim.x;
    if (piece < count) old[i] = ptx::load_streaming(pieces + piece, policy);
    if (piece < count && partner) other[i] = ptx::load_streaming(partner + piece, policy);
  }
#pragma unroll
  for (int i = 0; i < Pieces; ++i) {
    const uint4 a = old[i], b = other[i];
    if (first + i * blockDim.x >= count) break;
    pieces[first + i * blockDim.x] = {(a.x ^ b.x) & zero, (a.y ^ b.y) & zero, (a.z ^ b.z) & zero,
                                      (a.w ^ b.w) & zero};
  }

  if (blockIdx.x >= kBlocksForTheRest) return;
  const Team team{blockIdx.x * blockDim.x + threadIdx.x,
                  min(gridDim.x, kBlocksForTheRest) * blockDim.x};
  zero_span({updated.start + 16 * count, updated.bytes % 16}, team);
  uint32_t mix = move_variables(traffic, team);
#pragma unroll 1
  for (int i = 0; i < kSpans && traffic.constants[i].bytes; ++i) {
    mix ^= read_span(traffic.constants[i], team, policy);
  }
  keep(traffic, mix);
}

#define DEFINE_KERNEL(PIECES)                                                       \
  extern "C" __global__ void __launch_bounds__(1024)                                \
      floor_update_##PIECES(const __grid_constant__ Traffic traffic, Span updated,  \
                            const uint4* partner, int evict_first, uint32_t zero) { \
    update<PIECES>(traffic, updated, partner, evict_first, zero);                   \
  }

DEFINE_KERNEL(1)
DEFINE_KERNEL(2)
DEFINE_KERNEL(4)
