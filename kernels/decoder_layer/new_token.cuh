// Where a new token stands: in its sequence, in the table of RoPE, and in the cache.
#pragma once
#include <paged_attention/problem.cuh>

struct NewToken {
  int position;  // Within the table of RoPE.
  Slot slot;     // Its page is -1 unless the token is to be written.

  // A sequence's length counts its new tokens. One that outgrows its page table writes nothing.
  __device__ NewToken(const Problem& p, int sequence, int query) {
    const int given = p.lengths[sequence], length = p.in_range(given);
    const int token = p.end_seen(length, query) - 1;
    position = max(0, token);
    slot = p.slot_of(sequence, position);
    if (token < 0 || given != length) slot.page = -1;
  }
  __device__ NewToken(const Problem& p, int row) : NewToken(p, row / p.queries, row % p.queries) {}
};
