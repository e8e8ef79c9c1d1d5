// Pieces of the next GEMM's weights to bring into L2 while memory would idle: the previous GEMM is
// ending, and the next has no room yet. L2 is coherent, so this is safe even while a kernel writes
// those weights.
#pragma once
#include <ptx/cache.cuh>

// The pieces are so many stages `apart` in the order in which the GEMM reads a tile, since memory
// would idle again while it read a long run of them. prefetch.py mirrors this.
struct Prefetch {
  const uint8_t* weights;
  uint32_t apart, steps;
  uint32_t step_bytes, tile_bytes;  // From a stage to that of the next step, and of the next tile.
  int pieces, bytes, evict_first;

  // One thread of each block calls this.
  __device__ void run() const {
    const uint64_t policy = ptx::l2_policy(evict_first);
#pragma unroll 1
    for (uint32_t i = blockIdx.y * gridDim.x + blockIdx.x; i < pieces; i += gridDim.x * gridDim.y) {
      const uint64_t step = i * apart % steps, tile = i * apart / steps;
      ptx::prefetch_l2(weights + step * step_bytes + tile * tile_bytes, bytes, policy);
    }
  }
};
