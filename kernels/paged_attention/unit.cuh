// A unit: the keys and values of one head for a few tokens, as they lie in shared memory. It is
// made of parts of 16 tokens, and a part lies within one page. Where rows are short, a
// unit has two parts, since each unit costs a warp some hundred instructions.
#pragma once
#include <ptx/async_copy.cuh>

#include "problem.cuh"

template <int D>
struct Unit {
  static constexpr int kPartTokens = 16, kParts = kIsFp8 || D == 64 ? 2 : 1,
                       kTokens = kParts * kPartTokens;
  static constexpr int kRowBytes = D * sizeof(Cached), kChunks = kRowBytes / 16;
  // The bytes of a part's keys, or of its values.
  static constexpr int kPartBytes = kPartTokens * kRowBytes;
  static constexpr int kValuesAt = kParts * kPartBytes, kBytes = 2 * kValuesAt;
  // A part is cut into boxes of this width, each swizzled as TMA does it.
  static constexpr int kBoxBytes = kRowBytes < 128 ? kRowBytes : 128, kBoxChunks = kBoxBytes / 16;

  // Where 16 bytes of a token's row lie within a part.
  __device__ static int offset(int token, int chunk) {
    const int swizzled = (chunk ^ token * kBoxBytes / 128) % kBoxChunks;
    return (chunk / kBoxChunks * kPartTokens + token) * kBoxBytes + 16 * swizzled;
  }

  Slot parts[kParts];
  int key_head;

  // The parts from `length` on read as zeros.
  __device__ Unit(const Problem& p, int sequence, int key_head, int first_token, int length)
      : key_head(key_head) {
#pragma unroll
    for (int i = 0; i < kParts; ++i) {
      const int token = first_token + i * kPartTokens;
      parts[i] = token < length ? p.slot_of(sequence, token) : Slot{-1, 0};
    }
  }

  // A whole warp starts the copies, and has yet to commit them.
  __device__ void copy_async(const Problem& p, uint8_t* to) const {
    constexpr int kRowsAtOnce = 32 / kChunks;
    const int chunk = threadIdx.x % kChunks, top = threadIdx.x % 32 / kChunks;
#pragma unroll
    for (int i = 0; i < 2 * kParts; ++i) {
      const Slot slot = parts[i % kParts];
      const Cached* const from = (i < kParts ? p.k : p.v) + chunk * (16 / sizeof(Cached)) +
                                 p.offset_of({max(0, slot.page), slot.token + top}, key_head);
#pragma unroll
      for (int row = 0; row < kPartTokens; row += kRowsAtOnce) {
        ptx::copy_async(to + i * kPartBytes + offset(top + row, chunk), from + row * p.token_stride,
                        slot.page >= 0);
      }
    }
  }
};
