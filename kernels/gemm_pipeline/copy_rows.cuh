// TMA and the epilogue need rows that start at multiples of 16 bytes. Any other rows go through a
// padded copy, which this kernel makes or reads.
#pragma once
#include <stdint.h>

#include <ptx/dependent_launch.cuh>

namespace gemm_pipeline {

// 16 bytes from any address, as five aligned words. Up to 4 bytes on either side are read too.
__device__ inline uint4 load_unaligned(const uint8_t* from) {
  const int skew = reinterpret_cast<uintptr_t>(from) % 4;
  const auto* const at = reinterpret_cast<const uint32_t*>(from - skew);
  const uint32_t words[] = {at[0], at[1], at[2], at[3], at[4]};
  const auto word = [&](int i) {
    return __byte_perm(words[i], words[i + 1], 0x3210 + 0x1111 * skew);
  };
  return {word(0), word(1), word(2), word(3)};
}

// The 16 bytes of a row from `byte` on, with zeros beyond its end.
__device__ inline uint4 vector_of_row(const uint8_t* row, int byte, int row_bytes) {
  if (byte >= 4 && byte + 20 <= row_bytes) return load_unaligned(row + byte);
  uint32_t words[4] = {};
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    if (byte + i < row_bytes) words[i / 4] |= static_cast<uint32_t>(row[byte + i]) << i % 4 * 8;
  }
  return {words[0], words[1], words[2], words[3]};
}

// structs.py mirrors this. All sizes are in bytes.
struct RowCopy {
  const uint8_t* source;
  uint8_t* to;
  int64_t source_pitch, to_pitch, rows;
  int row_bytes;
  int vectors;  // The most aligned 16 bytes of the destination that a row can touch.
};

}  // namespace gemm_pipeline

// A thread writes one aligned 16 bytes of the destination, or the part of them within its row.
extern "C" __global__ void copy_rows(const gemm_pipeline::RowCopy copy) {
  const int64_t i = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
  const int64_t row = i / copy.vectors;
  ptx::wait_for_previous_kernel();
  ptx::release_next_kernel();
  if (row >= copy.rows) return;
  const uint8_t* const source = copy.source + row * copy.source_pitch;
  uint8_t* const to = copy.to + row * copy.to_pitch;
  const int first = 16 * (i - row * copy.vectors) - reinterpret_cast<uintptr_t>(to) % 16;
  if (first >= 0 && first + 16 <= copy.row_bytes) {
    *reinterpret_cast<uint4*>(to + first) =
        gemm_pipeline::vector_of_row(source, first, copy.row_bytes);
  } else {
    for (int byte = max(first, 0); byte < min(first + 16, copy.row_bytes); ++byte) {
      to[byte] = source[byte];
    }
  }
}
