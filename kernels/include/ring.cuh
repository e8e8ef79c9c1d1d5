// A ring of shared memory stages between two producers and the consumer warps. Each stage has a
// `full` barrier for each producer, which its copies complete, and an `empty` one, which the
// consumers do. Every thread keeps its own copy of the Ring, and with it its own position.
#pragma once
#include <ptx/cluster.cuh>
#include <ptx/mbarrier.cuh>

enum Producer { kWeights, kActivations };

struct Ring {
  static constexpr int kBarriersPerStage = 3;

  uint64_t* barriers;
  int stages;
  int sharing_blocks;  // With multicast, a stage is empty only when it is so in all of these.
  int stage = 0;
  uint32_t lap_parity = 0;

  // A warp sets up one barrier at a time, so one thread of each of `warps` warps calls this. The
  // weights' barriers of the first `started` stages are left alone: they are in use already.
  __device__ void init(int warp, int warps, int consumer_warps, int started) const {
#pragma unroll 1
    for (int i = warp; i < stages; i += warps) {
      if (i >= started) ptx::mbarrier_init(barriers + kBarriersPerStage * i + kWeights, 1);
      ptx::mbarrier_init(barriers + kBarriersPerStage * i + kActivations, 1);
      ptx::mbarrier_init(barriers + kBarriersPerStage * i + 2, consumer_warps * sharing_blocks);
    }
  }

  __device__ uint64_t* full(Producer producer) const {
    return barriers + kBarriersPerStage * stage + producer;
  }
  __device__ uint64_t* empty(int of) const { return barriers + kBarriersPerStage * of + 2; }

  __device__ void wait_until_empty() const { ptx::mbarrier_wait(empty(stage), lap_parity ^ 1); }
  __device__ void wait_until_full(Producer producer) const {
    ptx::mbarrier_wait(full(producer), lap_parity);
  }

  // A whole consumer warp calls this, for the current stage or for the one before.
  __device__ void release(bool previous = false) const {
    uint64_t* const barrier = empty(!previous ? stage : (stage == 0 ? stages : stage) - 1);
    const int lane = threadIdx.x % 32;
    if (sharing_blocks == 1) {
      if (lane == 0) ptx::mbarrier_arrive(barrier);
    } else if (lane < sharing_blocks) {
      ptx::mbarrier_arrive_in_block(barrier, lane);
    }
  }

  __device__ void advance() {
    if (++stage == stages) {
      stage = 0;
      lap_parity ^= 1;
    }
  }
};

// A producer's view of the ring. It keeps at most `in_flight` copies under way however deep the
// ring is: a deep ring lets a chained launch load far ahead, but long queues make memory slower.
struct Feed {
  Producer producer;
  Ring next, oldest;
  int in_flight;

  // Waits for room, announces `bytes`, and calls copy(stage, barrier).
  template <typename Copy>
  __device__ void fill(int bytes, Copy copy) {
    if (in_flight > 0) {
      --in_flight;
    } else {
      oldest.wait_until_full(producer);
      oldest.advance();
    }
    next.wait_until_empty();
    ptx::mbarrier_arrive_expecting(next.full(producer), bytes);
    copy(next.stage, next.full(producer));
    next.advance();
  }

  // Keeps the block alive until no other block will arrive at its barriers again.
  __device__ void drain() {
    for (int left = next.stages; left > 0; --left, next.advance()) next.wait_until_empty();
  }
};
