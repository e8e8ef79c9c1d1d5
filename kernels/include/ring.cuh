// A ring of shared memory stages between producers and consumers. Each stage has a `full`
// barrier, which the producers' copies complete, and an `empty` one, which the consumers do.
// Every thread keeps its own copy of the Ring, and with it its own position.
#pragma once
#include <ptx/mbarrier.cuh>
#include <ptx/warp.cuh>

struct Ring {
  uint64_t* barriers;  // Two for each stage.
  int stages;
  int stage = 0;
  uint32_t lap_parity = 0;

  // The whole block calls this, once. A warp sets up one barrier at a time, so all warps share it.
  __device__ void init(int producers, int consumers) const {
    const int warp = ptx::warp_index();
    if (ptx::elect_one()) {
#pragma unroll 1
      for (int i = warp; i < 2 * stages; i += blockDim.x / 32) {
        ptx::mbarrier_init(barriers + i, i % 2 ? consumers : producers);
      }
      ptx::fence_mbarrier_init();
    }
    __syncthreads();
  }

  __device__ uint64_t* full() const { return barriers + 2 * stage; }
  __device__ uint64_t* empty() const { return barriers + 2 * stage + 1; }

  // A producer waits for the lap before this one to be consumed, and announces its bytes.
  __device__ void claim(int bytes) const {
    ptx::mbarrier_wait(empty(), lap_parity ^ 1);
    ptx::mbarrier_arrive_expecting(full(), bytes);
  }

  __device__ void wait_until_full() const { ptx::mbarrier_wait(full(), lap_parity); }
  __device__ void release() const { ptx::mbarrier_arrive(empty()); }

  __device__ void advance() {
    if (++stage == stages) {
      stage = 0;
      lap_parity ^= 1;
    }
  }
};
