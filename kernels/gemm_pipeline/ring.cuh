// A ring buffer of shared memory stages between two producers and the consumer warps. Each stage
// has a `full` mbarrier for each producer, which its TMA loads complete, and an `empty` mbarrier,
// at which the consumers arrive. Every thread has its own copy of the Ring, and so its own
// position.
#pragma once
#include <ptx/cluster.cuh>
#include <ptx/mbarrier.cuh>
#include <ptx/warp.cuh>

namespace gemm_pipeline {

enum Producer { kWeights, kActivations };

struct Ring {
  static constexpr int kBarriersPerStage = 3;

  uint64_t* barriers;
  int stages;
  int sharing_blocks;  // With multicast, a stage is empty only when all these blocks say so.
  int stage = 0;
  uint32_t lap_parity = 0;
  int released_in = -1;  // The rank of the block to which this lane gives stages back, if any.

  // Initialises the barriers. One thread of each of `warps` warps calls this, because a warp
  // initialises one barrier at a time. The head start is already using the weights' barriers of the
  // first `started` stages.
  __device__ void init(int warp, int warps, int consumer_warps, int started) const {
#pragma unroll 1
    for (int i = warp; i < stages; i += warps) {
      if (i >= started) ptx::mbarrier_init(barriers + kBarriersPerStage * i + kWeights, 1);
      ptx::mbarrier_init(barriers + kBarriersPerStage * i + kActivations, 1);
      ptx::mbarrier_init(barriers + kBarriersPerStage * i + 2, consumer_warps * sharing_blocks);
    }
  }

  // The same ring at its start, for a loop: see ptx::held.
  __device__ Ring held() const { return {ptx::held(barriers), ptx::held(stages), sharing_blocks}; }

  // The same, for a warp that releases stages.
  __device__ Ring for_a_consumer() const {
    const int lane = threadIdx.x % 32, rank = sharing_blocks == 1 ? ptx::cluster_rank() : lane;
    Ring ring = held();
    ring.released_in = ptx::held_by_lane(lane < sharing_blocks ? rank : -1);
    return ring;
  }

  __device__ uint64_t* full(Producer producer) const {
    return barriers + kBarriersPerStage * stage + producer;
  }
  __device__ uint64_t* empty(int of) const { return barriers + kBarriersPerStage * of + 2; }

  // These two are for the producer of weights, which runs ahead of the previous kernel's end.
  __device__ void wait_until_empty() const {
    ptx::mbarrier_wait_early(empty(stage), lap_parity ^ 1);
  }
  __device__ void wait_until_loaded() const {
    ptx::mbarrier_wait_early(full(kWeights), lap_parity);
  }

  __device__ void wait_until_free() const { ptx::mbarrier_wait(empty(stage), lap_parity ^ 1); }
  __device__ void wait_until_used() const { ptx::mbarrier_wait(empty(stage), lap_parity); }
  __device__ void wait_until_full(Producer producer) const {
    ptx::mbarrier_wait(full(producer), lap_parity);
  }
  __device__ bool is_full() const {
    return ptx::mbarrier_test(full(kActivations), lap_parity) &
           ptx::mbarrier_test(full(kWeights), lap_parity);
  }

  // Gives a stage back to the producers. A whole consumer warp calls this.
  __device__ void release(int of) const {
    if (released_in >= 0) ptx::mbarrier_arrive_in_block(empty(of), released_in);
  }
  // The same under a condition. Here `released_in` would slow the loop that decodes weights.
  __device__ void release(int of, bool really) const {
    const int lane = threadIdx.x % 32, rank = sharing_blocks == 1 ? ptx::cluster_rank() : lane;
    if (really & (lane < sharing_blocks)) ptx::mbarrier_arrive_in_block(empty(of), rank);
  }

  __device__ void advance() {
    if (++stage == stages) {
      stage = 0;
      lap_parity ^= 1;
    }
  }

  // Passes over stages that the other warpgroup consumes.
  __device__ void pass_over(int count) {
    const int laps = (stage + count) / stages;
    stage += count - laps * stages;
    lap_parity ^= laps & 1;
  }

  // Moves `count` stages on from stage 0, and at most once round the ring.
  __device__ void skip(int count) {
    stage = count == stages ? 0 : count;
    lap_parity ^= count == stages;
  }
};

// A producer's position in the ring. A deep ring lets a chained launch load far ahead, but long
// queues make memory slower. So a load of weights waits until the one `lead` steps before it has
// arrived, and a load of x until that earlier stage has been consumed. Unless it is `Paced`, it
// fills every free stage.
template <Producer Which, bool Paced>
struct Feed {
  Ring next, oldest;

  // The first `filled` stages, at most `lead`, are being loaded already. The stages before the
  // first count as arrived and consumed.
  __device__ Feed(Ring ring, int lead, int filled) : next(ring), oldest(ring) {
    next.skip(filled);
    oldest.lap_parity = 1;
    if (Paced) oldest.skip(ring.stages - lead + filled);
  }

  // For each step, waits for a free stage, tells its barrier to expect `bytes`, and calls
  // copy(step, stage, barrier).
  template <typename Copy>
  __device__ void fill(int first, int end, int bytes, Copy copy) {
#pragma unroll 1
    for (int step = first; step < end; ++step, next.advance(), oldest.advance()) {
      if (Which == kWeights) {
        if (Paced) oldest.wait_until_loaded();
        next.wait_until_empty();
      } else {
        Paced ? oldest.wait_until_used() : next.wait_until_free();
      }
      ptx::mbarrier_arrive_expecting(next.full(Which), bytes);
      copy(step, next.stage, next.full(Which));
    }
  }

  // Keeps the block alive until no other block will arrive at its barriers again.
  __device__ void drain() {
#pragma unroll 1
    for (int left = next.stages; left > 0; --left, next.advance()) next.wait_until_empty();
  }
};

}  // namespace gemm_pipeline
