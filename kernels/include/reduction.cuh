// Adds up the partial sums of a tile that several blocks have worked on. docs/stream_k.md has the
// argument. Each warp deals with its own part of the tile, and sums travel in register order, so
// all accesses are 16 bytes a lane and contiguous across the warp.
//
// Every contributor hands its sums in. That gives one of them the Parts to add up, and the others
// none.
#pragma once
#include <ptx/cluster.cuh>
#include <ptx/global.cuh>
#include <ptx/mbarrier.cuh>

constexpr int kMostSumsKept = 96;  // In registers, while the other parts are loaded.

// Partial sums in the order of k, in global memory. Part `mine` is still in registers.
struct Parts {
  float4* first;  // This lane's first quad of part 0.
  int stride;
  int count, mine;

  __device__ float4* at(int part, int quad) const {
    return first + static_cast<int64_t>(part) * stride + 32 * quad;
  }
};

template <int Count>
__device__ inline float4 quad_of(const float (&sums)[Count], int quad) {
  return {sums[4 * quad], sums[4 * quad + 1], sums[4 * quad + 2], sums[4 * quad + 3]};
}

__device__ inline void add_quad(float* to, float4 quad) {
  to[0] += quad.x, to[1] += quad.y, to[2] += quad.z, to[3] += quad.w;
}

// Adds from first to last, whoever does it, so the bits never vary. It loads as much at once as
// there are registers for.
template <int Count>
__device__ inline void add_in_order(float (&sums)[Count], Parts parts) {
  constexpr int kQuads = Count < 32                   ? Count / 4
                         : Count == 32 || Count == 64 ? 8
                         : Count % 24                 ? 4
                                                      : 6;
  constexpr int kParts = Count < 32 ? 8 / kQuads : 2;
  static_assert(Count % (4 * kQuads) == 0);
#pragma unroll
  for (int first = 0; first < Count / 4; first += kQuads) {
    float totals[4 * kQuads] = {};
#pragma unroll 1
    for (int part = 0; part < parts.count; part += kParts) {
      float4 values[kParts * kQuads];
#pragma unroll
      for (int i = 0; i < kParts * kQuads; ++i) {
        const int from = part + i / kQuads, quad = first + i % kQuads;
        values[i] = from == parts.mine ? quad_of(sums, quad) : float4{};
        if (from != parts.mine && from < parts.count)
          values[i] = ptx::load_l2(parts.at(from, quad));
      }
#pragma unroll
      for (int i = 0; i < kParts * kQuads; ++i) add_quad(totals + 4 * (i % kQuads), values[i]);
    }
#pragma unroll
    for (int i = 0; i < 4 * kQuads; ++i) sums[4 * first + i] = totals[i];
  }
}

// The same, for so many sums that no registers are left beside them. All parts are in their slots.
template <int Count>
__device__ inline void reload_in_order(float (&sums)[Count], Parts parts) {
#pragma unroll
  for (float& sum : sums) sum = 0;
#pragma unroll 1
  for (int part = 0; part < parts.count; ++part) {
#pragma unroll
    for (int quad = 0; quad < Count / 4; ++quad)
      add_quad(sums + 4 * quad, ptx::load_l2(parts.at(part, quad)));
  }
}

// The blocks of a cluster are the parts. All send theirs to the inbox of block `owner`, which adds
// them to its own in the order of their ranks. Says whether this block is the owner.
template <int Count>
__device__ inline bool add_at_owner(float (&sums)[Count], int count, int owner, float4* inbox,
                                    uint64_t* barrier) {
  constexpr int kQuads = Count / 4;
  const int rank = ptx::cluster_rank(), lane = threadIdx.x % 32;
  if (rank != owner) {
    inbox += (rank - (rank > owner)) * 32 * kQuads;
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) {
      ptx::send_to_block(inbox + 32 * quad + lane, quad_of(sums, quad), barrier, owner);
    }
    return false;
  }
  if (lane == 0) ptx::mbarrier_arrive_expecting(barrier, (count - 1) * 32 * sizeof sums);
  ptx::mbarrier_wait(barrier, 0);
#pragma unroll 1
  for (int part = 1; part < count; ++part, inbox += 32 * kQuads) {
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) add_quad(sums + 4 * quad, inbox[32 * quad + lane]);
  }
  return true;
}

// Whoever draws the last ticket finds all parts written, so nobody waits for anybody. That draw
// also sets the counter back to zero, unless a memset is to do it.
__device__ inline bool draws_last_ticket(uint32_t* counter, int count, bool resets) {
  __syncwarp();
  uint32_t ticket = 0;
  if (threadIdx.x % 32 == 0) ticket = ptx::draw_ticket(counter, resets ? count - 1 : ~0u);
  __syncwarp();
  return __shfl_sync(~0u, ticket, 0) == count - 1;
}

// If all others have drawn theirs already, the last needs no ticket, and no slot either.
__device__ inline bool finds_itself_last(uint32_t* counter, int count, bool resets) {
  uint32_t drawn = 0;
  if (threadIdx.x % 32 == 0) {
    drawn = ptx::tickets_drawn(counter);
    if (resets && drawn == count - 1) *counter = 0;
  }
  __syncwarp();
  return __shfl_sync(~0u, drawn, 0) == count - 1;
}

// Each part has a slot of its own in global memory.
template <int Count>
__device__ inline void write_slot(const float (&sums)[Count], Parts slots) {
#pragma unroll
  for (int quad = 0; quad < Count / 4; ++quad) {
    ptx::store_l2(slots.at(slots.mine, quad), quad_of(sums, quad));
  }
}

// Or all add to the first slot, in any order. Whoever reads it then clears it for the next launch.
template <int Count>
__device__ inline void add_to_slot(const float (&sums)[Count], Parts slots) {
#pragma unroll
  for (int quad = 0; quad < Count / 4; ++quad) ptx::add_l2(slots.at(0, quad), quad_of(sums, quad));
}

template <int Count>
__device__ inline void clear_slot(Parts slots) {
  for (int quad = 0; quad < Count / 4; ++quad) ptx::store_l2(slots.at(0, quad), {});
}
