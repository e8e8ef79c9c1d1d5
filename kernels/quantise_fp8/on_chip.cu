// One scale for a whole matrix, in one launch. Each block keeps as much of its share as fits in its
// registers and shared memory while the blocks agree on the scale, and reads only the rest again.
// Limit: memory bandwidth. What neither the multiprocessors nor L2 hold comes from memory twice.
#include <ptx/bulk_copy.cuh>
#include <ptx/cache.cuh>
#include <ptx/dependent_launch.cuh>

#include "run.cuh"
#include "team.cuh"

// on_chip.py has the first three too. kSlots and kHeld count chunks.
constexpr int kThreads = 512, kChunkBytes = 16384, kSlots = 14, kHeld = 10;
constexpr int kChunkRuns = kChunkBytes / sizeof(Run), kEach = kChunkRuns / kThreads;

struct Flat {
  const Run* wide;
  uint2* values;
  float* scale;
  const float* input_scale;
  uint32_t* board;  // See largest_of_all.
  int runs, share;  // The matrix's, and a block's.
  int in_flight, evict_first;

  __device__ int runs_of(int block) const { return min(share, runs - block * share); }
};

// A thread's runs of one chunk.
struct Part {
  Run runs[kEach];

  __device__ uint32_t largest() const {
    uint32_t found = 0;
    for (const Run& run : runs) found = max(found, run.largest());
    return found;
  }
};

// A block's share. TMA brings it through a ring in shared memory, where the last chunks stay.
struct Chunks {
  const Flat& p;
  uint64_t* barriers;
  int runs = p.runs_of(blockIdx.x), count = (runs - 1) / kChunkRuns + 1;
  int first_in_ring = max(0, count - kSlots), held = min(kHeld, first_in_ring);
  uint32_t parities = 0;

  __device__ Run* slot(uint32_t chunk) const {
    return reinterpret_cast<Run*>(ptx::dynamic_shared()) + chunk % kSlots * kChunkRuns;
  }

  __device__ void load(uint32_t chunk, bool is_needed_again) const {
    uint64_t* const barrier = barriers + chunk % kSlots;
    const int first = chunk * kChunkRuns, bytes = min(kChunkRuns, runs - first) * sizeof(Run);
    ptx::mbarrier_arrive_expecting(barrier, bytes);
    ptx::load_bulk(slot(chunk), p.wide + blockIdx.x * p.share + first, bytes, barrier,
                   ptx::l2_policy(p.evict_first && !is_needed_again));
  }
  __device__ void load_first_time(int chunk) const {
    if (threadIdx.x == 0 && chunk < count) load(chunk, chunk >= held && chunk < first_in_ring);
  }

  __device__ void wait(uint32_t chunk) {
    ptx::mbarrier_wait(barriers + chunk % kSlots, parities >> chunk % kSlots & 1);
    parities ^= 1 << chunk % kSlots;
  }

  __device__ Part read(int chunk) const {
    Part part{};
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int at = i * kThreads + threadIdx.x;
      if (chunk * kChunkRuns + at < runs) part.runs[i] = slot(chunk)[at];
    }
    return part;
  }

  __device__ void store(int chunk, const Part& part, Scale scale) const {
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int at = chunk * kChunkRuns + i * kThreads + threadIdx.x;
      if (at < runs) p.values[blockIdx.x * p.share + at] = part.runs[i].divided_by(scale);
    }
  }
};

// Each block posts its largest magnitude, plus one, on the board, and reads the others'. Another
// stream's kernel can keep a block from starting until this one has ended. So a block waits only
// so long, and then reads the missing shares itself.
__device__ inline uint32_t largest_of_all(const Flat& p, uint32_t mine) {
  __shared__ bool is_missing[kThreads];
  volatile uint32_t* const post = p.board + threadIdx.x;
  if (threadIdx.x == blockIdx.x) *post = mine + 1;
  uint32_t found = threadIdx.x >= gridDim.x;
  for (int polls = 32 + p.share / 512; polls > 0 && !found; --polls) found = *post;
  is_missing[threadIdx.x] = !found;
  if (found) mine = max(mine, found - 1);
  if (__syncthreads_or(!found)) {
#pragma unroll 1
    for (int block = 0; block < gridDim.x; ++block) {
#pragma unroll 1
      for (int i = threadIdx.x; is_missing[block] && i < p.runs_of(block); i += kThreads) {
        mine = max(mine, p.wide[block * p.share + i].largest());
      }
    }
  }
  return over_block(mine);
}

extern "C" __global__ void __launch_bounds__(kThreads, 1) on_chip(const __grid_constant__ Flat p) {
  __shared__ uint64_t barriers[kSlots];
  Chunks chunks{p, barriers};
  if (threadIdx.x < kSlots) ptx::mbarrier_init(barriers + threadIdx.x, 1);
  ptx::fence_mbarrier_init();
  __syncthreads();
  ptx::wait_for_previous_kernel();
  ptx::release_next_kernel();
#pragma unroll 1
  for (int i = 0; i < p.in_flight; ++i) chunks.load_first_time(i);

  uint32_t largest = 0;
  const auto look_at = [&](int chunk) {
    chunks.wait(chunk);
    const Part part = chunks.read(chunk);
    largest = max(largest, part.largest());
    __syncthreads();
    chunks.load_first_time(chunk + p.in_flight);
    return part;
  };
  Part held[kHeld];
#pragma unroll
  for (int i = 0; i < kHeld && i < chunks.held; ++i) held[i] = look_at(i);
#pragma unroll 1
  for (int i = chunks.held; i < chunks.count; ++i) look_at(i);

  const Scale scale(largest_of_all(p, over_block(largest)), p.input_scale);
  if (blockIdx.x == 0 && threadIdx.x == 0) *p.scale = scale.value;
  // The last block to have read the board clears it. The ticket is not needed until the end.
  uint32_t ticket = 0;
  if (threadIdx.x == 0) ticket = atomicInc(p.board + gridDim.x, gridDim.x - 1);

#pragma unroll 1
  for (int i = chunks.count - 1; i >= chunks.held; --i) {  // Backwards, to find the latest in L2.
    if (i < chunks.first_in_ring) chunks.wait(i);
    chunks.store(i, chunks.read(i), scale);
    if (i - kSlots < chunks.held) continue;
    __syncthreads();
    if (threadIdx.x == 0) chunks.load(i - kSlots, false);
  }
#pragma unroll
  for (int i = 0; i < kHeld && i < chunks.held; ++i) chunks.store(i, held[i], scale);
  if (__syncthreads_or(threadIdx.x == 0 && ticket == gridDim.x - 1) && threadIdx.x < gridDim.x) {
    p.board[threadIdx.x] = 0;
  }
}
