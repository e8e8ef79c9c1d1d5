// The threads that share a scale, and how they find their largest magnitude. Team number `index`
// has `size` threads, of which this one is `member`.
#pragma once
#include <gemm_pipeline/schedule.cuh>
#include <ptx/cluster.cuh>
#include <ptx/mbarrier.cuh>

// The whole block calls this, and meets at a barrier before it does so again.
__device__ inline uint32_t over_block(uint32_t largest) {
  __shared__ uint32_t warp_maxima[32];
  const int lane = threadIdx.x % 32;
  largest = __reduce_max_sync(~0u, largest);
  if (lane == 0) warp_maxima[threadIdx.x / 32] = largest;
  __syncthreads();
  return __reduce_max_sync(~0u, lane < blockDim.x / 32 ? warp_maxima[lane] : 0);
}

// Some lanes of a warp, or the whole block.
struct InBlock {
  uint32_t size, index, member;

  __device__ explicit InBlock(gemm_pipeline::Divisor threads) : size(threads.value) {
    const uint32_t within = threads.divide(threadIdx.x);
    index = blockIdx.x * threads.divide(blockDim.x) + within, member = threadIdx.x - within * size;
  }

  __device__ uint32_t largest(uint32_t mine) const {
    if (size > 32) return over_block(mine);
    for (int by = size / 2; by > 0; by /= 2) mine = max(mine, __shfl_xor_sync(~0u, mine, by));
    return mine;
  }
};

#if __CUDA_ARCH__ >= 900
// Every warp sends its part to every block. A block waits for all that is sent to it, so none can
// end while another still needs its shared memory.
struct Cluster {
  uint32_t size, index, member;

  __device__ float4* parts() const { return reinterpret_cast<float4*>(ptx::dynamic_shared()); }
  __device__ uint64_t* met() const { return reinterpret_cast<uint64_t*>(parts() + size / 32); }

  __device__ explicit Cluster(gemm_pipeline::Divisor threads)
      : size(threads.value),
        index(threads.divide(blockIdx.x * blockDim.x)),
        member(ptx::cluster_rank() * blockDim.x + threadIdx.x) {
    if (threadIdx.x == 0) {
      ptx::mbarrier_init(met(), 1);
      ptx::fence_mbarrier_init();
      ptx::mbarrier_arrive_expecting(met(), size / 32 * sizeof(float4));
    }
    __syncwarp();
    ptx::cluster_arrive();
  }

  __device__ uint32_t largest(uint32_t mine) const {
    const int lane = threadIdx.x % 32;
    const float4 part{__uint_as_float(__reduce_max_sync(~0u, mine))};
    ptx::cluster_wait();  // All barriers are set up.
    if (lane * blockDim.x < size) ptx::send_to_block(parts() + member / 32, part, met(), lane);
    ptx::mbarrier_wait(met(), 0);
    for (int i = lane; i < size / 32; i += 32) mine = max(mine, __float_as_uint(parts()[i].x));
    return __reduce_max_sync(~0u, mine);
  }
};
#else
using Cluster = InBlock;  // Never launched.
#endif
