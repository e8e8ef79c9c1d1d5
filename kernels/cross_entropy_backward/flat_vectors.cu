// The matrix as one flat array of 16-byte pieces, which are aligned whatever V is. A thread starts
// all of its loads first, and finds its rows while they are under way.
// Limit: memory bandwidth, at two reads to one write.
#include <ptx/cache.cuh>
#include <ptx/dependent_launch.cuh>

#include "problem.cuh"

// `element` is the first of the piece.
__device__ inline float4 updated_piece(const Problem& p, int64_t element, float4 old,
                                       float4 probs) {
  int64_t row = element / p.vocabulary;
  int column = element - row * p.vocabulary;
  if (p.vocabulary - column >= 4) {
    const uint64_t hot = static_cast<uint64_t>(p.targets[row]) - column;
    const float dloss = p.dlosses[row];
    return {old.x + (probs.x - (hot == 0)) * dloss, old.y + (probs.y - (hot == 1)) * dloss,
            old.z + (probs.z - (hot == 2)) * dloss, old.w + (probs.w - (hot == 3)) * dloss};
  }
  const auto next = [&](float dlogit, float prob) {
    if (column == p.vocabulary) ++row, column = 0;
    return p.updated(dlogit, prob, row, column++);
  };
  return {next(old.x, probs.x), next(old.y, probs.y), next(old.z, probs.z), next(old.w, probs.w)};
}

template <int Pieces>
__device__ inline void update(const Problem& p, bool evict_first) {
  auto* const dlogits = reinterpret_cast<float4*>(p.dlogits);
  const auto* const probs = reinterpret_cast<const float4*>(p.probs);
  const int64_t first = static_cast<int64_t>(blockIdx.x) * blockDim.x * Pieces + threadIdx.x;
  const int64_t pieces = p.count / 4;
  const uint64_t policy = ptx::l2_policy(evict_first);
  ptx::wait_for_previous_kernel();
  ptx::release_next_kernel();

  float4 old[Pieces] = {}, given[Pieces] = {};
#pragma unroll
  for (int i = 0; i < Pieces; ++i) {
    const int64_t piece = first + i * blockDim.x;
    if (piece >= pieces) break;
    old[i] = ptx::load_streaming(dlogits + piece, policy);
    given[i] = ptx::load_streaming(probs + piece, policy);
  }
#pragma unroll
  for (int i = 0; i < Pieces; ++i) {
    const int64_t piece = first + i * blockDim.x;
    if (piece < pieces) dlogits[piece] = updated_piece(p, 4 * piece, old[i], given[i]);
  }
  if (first == 0) {
    for (int64_t i = 4 * pieces; i < p.count; ++i) p.update(i);
  }
}

#define DEFINE_KERNEL(PIECES)                                   \
  extern "C" __global__ void __launch_bounds__(1024)            \
      flat_vectors_##PIECES(const Problem p, int evict_first) { \
    update<PIECES>(p, evict_first);                             \
  }

DEFINE_KERNEL(1)
DEFINE_KERNEL(2)
DEFINE_KERNEL(4)
