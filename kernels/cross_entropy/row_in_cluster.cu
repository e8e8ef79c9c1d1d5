// A cluster shares each row, and one TMA load brings each block its slice. Slices are small, so a
// multiprocessor holds several, and some load while others compute or store.
// Limit: memory bandwidth, at one read to one write.
#include <ptx/bulk_copy.cuh>
#include <ptx/cache.cuh>
#include <ptx/cluster.cuh>
#include <ptx/dependent_launch.cuh>
#include <ptx/mbarrier.cuh>

#include "pieces.cuh"

// Every warp sends its part to every block. A block waits for all that is sent to it, so none can
// end while another still needs its shared memory.
__device__ inline Normaliser over_cluster(Normaliser mine, int blocks, float4* parts,
                                          uint64_t* barrier) {
  const int warps = blockDim.x / 32, lane = threadIdx.x % 32;
  const Normaliser warp = mine.over_warp();
  ptx::cluster_wait();  // All barriers are set up.
  if (lane < blocks) {
    float4* const place = parts + ptx::cluster_rank() * warps + threadIdx.x / 32;
    ptx::send_to_block(place, warp.as_part(), barrier, lane);
  }
  ptx::mbarrier_wait(barrier, 0);
  return Normaliser::from_parts(parts, blocks * warps);
}

// Shared memory holds `length` pieces, a part for each warp of the cluster, and two barriers.
extern "C" __global__ void __launch_bounds__(1024, 2)
    row_in_cluster(const Problem p, int log_blocks, int length, int evict_first) {
  const int blocks = 1 << log_blocks, rank = blockIdx.x & (blocks - 1),
            row = blockIdx.x >> log_blocks;
  const int part_count = blocks * (blockDim.x / 32);
  auto* const held = reinterpret_cast<uint4*>(ptx::dynamic_shared());
  auto* const parts = reinterpret_cast<float4*>(held + length);
  uint64_t *const loaded = reinterpret_cast<uint64_t*>(parts + part_count), *const met = loaded + 1;
  const Slice slice(p, row, rank, length);
  const bool leads = rank == 0 && threadIdx.x == 0;
  ptx::wait_for_previous_kernel();
  ptx::release_next_kernel();
  if (p.targets[row] == p.ignore_index) {
    if (leads) p.losses[row] = 0;
    return slice.write_zeros();
  }

  if (threadIdx.x == 0) {
    ptx::mbarrier_init(loaded, 1);
    ptx::mbarrier_init(met, 1);
    ptx::fence_mbarrier_init();
    const int bytes = slice.count * sizeof(uint4);
    ptx::mbarrier_arrive_expecting(loaded, bytes);
    if (bytes) ptx::load_bulk(held, slice.pieces(), bytes, loaded, ptx::l2_policy(evict_first));
    if (blocks > 1) ptx::mbarrier_arrive_expecting(met, part_count * sizeof(float4));
  }
  const float end = slice.read_end();
  __syncthreads();
  if (blocks > 1) ptx::cluster_arrive();

  Normaliser mine;
  ptx::mbarrier_wait(loaded, 0);
#pragma unroll 2
  for (int i = threadIdx.x; i < slice.count; i += blockDim.x) Piece(held[i]).add_to(mine);
  slice.add_end(mine, end);

  const Normaliser all =
      blocks > 1 ? over_cluster(mine, blocks, parts, met) : mine.over_block(parts);
  const Gradient gradient(p, row, all, leads);
  if (kGradient == Writes::none) return;
  for (int i = threadIdx.x; i < slice.count; i += blockDim.x)
    slice.write_piece(gradient, i, held[i]);
  slice.write_end(gradient, end);
}
