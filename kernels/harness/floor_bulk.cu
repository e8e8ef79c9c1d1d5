// A floor for Hopper: one thread streams the large weights through shared memory with TMA, while
// the other warps move the rest of the operation's bytes. It computes nothing.
#include <ptx/bulk_copy.cuh>
#include <ptx/dependent_launch.cuh>
#include <ptx/mbarrier.cuh>
#include <ptx/warp.cuh>

#include "spans.cuh"

struct Stream {
  int64_t bytes;        // The size of its constant, rounded down to 16 bytes; or zero.
  int64_t block_bytes;  // The distance between the first chunks of two blocks.
  int64_t step_bytes;   // The distance between two chunks of one block.
  int chunks;           // For each block.
  int chunk_bytes;
};

struct Streams {
  Stream constant_streams[kSpans];
  int stage_bytes, stages, evict_first;
};

__device__ inline void stream_weights(const Traffic& traffic, const Streams& s) {
  uint8_t* const stages = ptx::dynamic_shared();
  auto* const barriers = reinterpret_cast<uint64_t*>(stages + s.stages * s.stage_bytes);
  for (int stage = 0; stage < s.stages; ++stage) ptx::mbarrier_init(barriers + stage, 1);
  ptx::fence_mbarrier_init();

  const uint64_t policy = ptx::l2_policy(s.evict_first);
  int stage = 0;
  uint32_t parity = 1;
  const auto advance = [&] {
    if (++stage == s.stages) stage = 0, parity ^= 1;
  };
#pragma unroll
  for (int i = 0; i < kSpans; ++i) {
    const Stream& one = s.constant_streams[i];
    int64_t offset = blockIdx.x * one.block_bytes;
    for (int chunk = 0; chunk < one.chunks && offset < one.bytes;
         ++chunk, offset += one.step_bytes) {
      const int bytes = one.bytes - offset < one.chunk_bytes ? one.bytes - offset : one.chunk_bytes;
      ptx::mbarrier_wait(barriers + stage, parity);
      ptx::mbarrier_arrive_expecting(barriers + stage, bytes);
      ptx::load_bulk(stages + stage * s.stage_bytes, traffic.constants[i].start + offset, bytes,
                     barriers + stage, policy);
      advance();
    }
  }
  for (int left = s.stages; left > 0; --left, advance()) {
    ptx::mbarrier_wait(barriers + stage, parity);
  }
}

extern "C" __global__ void floor_bulk(const __grid_constant__ Traffic traffic,
                                      const __grid_constant__ Streams s) {
  if (ptx::warp_index() == 0) {
    if (ptx::elect_one()) stream_weights(traffic, s);
    return;
  }
  const int movers = blockDim.x - 32;
  const Team team{blockIdx.x * movers + threadIdx.x - 32, gridDim.x * movers};
  // Releasing only after the wait keeps the overlap to two calls. More would let calls that share
  // a copy of the weights run side by side, and find it in L2.
  ptx::wait_for_previous_kernel();
  ptx::release_next_kernel();
  uint32_t mix = move_variables(traffic, team);
  const uint64_t policy = ptx::l2_policy(false);
#pragma unroll 1
  for (int i = 0; i < kSpans && traffic.constants[i].bytes; ++i) {
    const Span all = traffic.constants[i];
    const int64_t streamed = s.constant_streams[i].bytes;
    mix ^= read_span({all.start + streamed, all.bytes - streamed}, team, policy);
  }
  keep(traffic, mix);
}
