// One row of y for a whole warp, which the plain kernel and the reference share. Lane l has the
// elements l, l + 32 and so on.
#pragma once
#include "problem.cuh"

constexpr int kMostPerLane = 256 / 32;

struct Row {
  const Problem& p;
  int sequence, query, head, first, end;

  // Rows are numbered as in y.
  __device__ Row(const Problem& p, int64_t row)
      : p(p),
        sequence(row / p.heads / p.queries),
        query(row / p.heads % p.queries),
        head(row % p.heads) {
    end = p.end_seen(p.length(sequence), query);
    first = p.first_seen(end);
  }

  __device__ static int column(int i) { return 32 * i + threadIdx.x % 32; }

  __device__ float element(const Cached* cache, Slot slot, int i) const {
    if (slot.page < 0 || column(i) >= p.head_size) return 0;
    return static_cast<float>(cache[p.offset_of(slot, p.group.divide(head)) + column(i)]);
  }

  template <typename Real>
  __device__ Real score(Slot slot) const {
    Real sum = 0;
    for (int i = 0; column(i) < p.head_size; ++i) {
      const Real q = static_cast<float>(p.q_of(sequence, query, head)[column(i)]);
      sum += q * element(p.k, slot, i);
    }
    for (int by = 16; by > 0; by /= 2) sum += __shfl_xor_sync(~0u, sum, by);
    return sum * p.scale * p.key_scale();
  }
};
