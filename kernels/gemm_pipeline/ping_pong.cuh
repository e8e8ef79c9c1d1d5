// The ping-pong schedule: a block's two warpgroups take its tiles in turn, so that one multiplies
// while the other stores. Only one is in its main loop at a time, which also keeps it from waiting
// for a stage a whole lap of the ring too early.
#pragma once
#include <gemm_pipeline/consumer.cuh>

namespace gemm_pipeline {

constexpr int kTurnOfFirst = 8, kTurnOfSecond = 9;  // Named barriers.

// Moves on from the other warpgroup's segment to this one's next, and waits for its turn. Returns
// false if there is none.
template <typename T>
__device__ inline bool take_turn_after(Consumer<T>& me, Segment& segment) {
  if (segment.is_last) return false;
  me.ring.pass_over(segment.steps);
  segment = me.config.schedule.after(segment);
  me.warp < 4 ? ptx::named_barrier<kTurnOfFirst>(2 * kWarpgroupThreads)
              : ptx::named_barrier<kTurnOfSecond>(2 * kWarpgroupThreads);
  return true;
}

// A main loop calls this once it has issued its last wgmma.
template <typename T>
__device__ inline void end_turn(const Consumer<T>& me, Segment segment) {
  if (!T::kPingPong || segment.is_last) return;
  me.warp < 4 ? ptx::pass_barrier<kTurnOfSecond>(2 * kWarpgroupThreads)
              : ptx::pass_barrier<kTurnOfFirst>(2 * kWarpgroupThreads);
}

}  // namespace gemm_pipeline
