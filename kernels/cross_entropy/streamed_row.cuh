// A block streams its row through registers, twice, several 16-byte loads at a time. The first
// `kept` pieces wait in shared memory in between, and are not read again.
#pragma once
#include <ptx/cache.cuh>
#include <ptx/dependent_launch.cuh>
#include <ptx/shared.cuh>

#include "pieces.cuh"

// Calls visit(i, bits) for this thread's pieces from `first` on.
template <typename Visit>
__device__ inline void stream_pieces(const Slice& slice, int first, uint64_t policy, Visit visit) {
  constexpr int kInFlight = 4;
  for (first += threadIdx.x; first < slice.count; first += kInFlight * blockDim.x) {
    uint4 loaded[kInFlight] = {};
#pragma unroll
    for (int j = 0; j < kInFlight; ++j) {
      const int i = first + j * blockDim.x;
      if (i < slice.count) loaded[j] = ptx::load_streaming(slice.pieces() + i, policy);
    }
#pragma unroll
    for (int j = 0; j < kInFlight; ++j) {
      if (const int i = first + j * blockDim.x; i < slice.count) visit(i, loaded[j]);
    }
  }
}

__device__ inline void process_streamed_row(const Problem& p, int kept) {
  auto* const parts = reinterpret_cast<float4*>(ptx::dynamic_shared());
  auto* const keep = reinterpret_cast<uint4*>(parts + blockDim.x / 32);
  const Slice slice(p, blockIdx.x, 0, p.vocabulary);
  const uint64_t policy = ptx::l2_policy(/*evict_first=*/false);
  ptx::wait_for_previous_kernel();
  ptx::release_next_kernel();
  if (p.targets[blockIdx.x] == p.ignore_index) {
    if (threadIdx.x == 0) p.losses[blockIdx.x] = 0;
    return slice.write_zeros();
  }

  const float end = slice.read_end();
  Normaliser mine;
  stream_pieces(slice, 0, policy, [&](int i, uint4 bits) {
    if (i < kept) keep[i] = bits;
    Piece(bits).add_to(mine);
  });
  slice.add_end(mine, end);

  const Gradient gradient(p, blockIdx.x, mine.over_block(parts), threadIdx.x == 0);
  if (kGradient == Writes::none) return;
  const auto write = [&](int i, uint4 bits) { slice.write_piece(gradient, i, bits); };
  stream_pieces(slice, kept, policy, write);  // First, while L2 still has them.
  for (int i = threadIdx.x; i < min(kept, slice.count); i += blockDim.x) write(i, keep[i]);
  slice.write_end(gradient, end);
}
