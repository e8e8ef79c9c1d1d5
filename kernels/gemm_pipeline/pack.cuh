// Repacks weights beforehand, so that each stage is one contiguous bulk copy.
#pragma once
#include <gemm_pipeline/copy_rows.cuh>
#include <gemm_pipeline/swizzle.cuh>

namespace gemm_pipeline {

// Each block of the launch writes one step of a strip of rows. The layout is [step][row][128
// bytes], swizzled and padded with zeros. vector_at(row, byte) reads 16 bytes of the original
// weights.
//
// Blocks advance together, so they then read neighbouring stages. With a tile's steps side by side,
// some K would put them all on a few of memory's channels.
template <typename Read>
__device__ inline void pack_stage(uint4* packed, int n, int row_bytes, int strip_rows,
                                  Read vector_at) {
  constexpr int kVectors = kSwizzleBytes / 16;
  const int strips = gridDim.x / ((row_bytes + kSwizzleBytes - 1) / kSwizzleBytes);
  uint4* const strip = packed + static_cast<int64_t>(blockIdx.x) * strip_rows * kVectors;
  for (int i = threadIdx.x; i < strip_rows * kVectors; i += blockDim.x) {
    const int row = i / kVectors, vector = i % kVectors;
    const int64_t w_row = blockIdx.x % strips * strip_rows + row;
    const int byte = blockIdx.x / strips * kSwizzleBytes + 16 * vector;
    strip[row * kVectors + swizzled_vector(row, vector)] =
        w_row < n && byte < row_bytes ? vector_at(w_row, byte) : uint4{};
  }
}

// The same, from row-major weights whose rows lie `pitch` bytes apart.
__device__ inline void pack_row_major(const uint8_t* w, uint4* packed, int n, int row_bytes,
                                      int strip_rows, int64_t pitch) {
  pack_stage(packed, n, row_bytes, strip_rows, [&](int64_t row, int byte) {
    return vector_of_row(w + row * pitch, byte, row_bytes);
  });
}

}  // namespace gemm_pipeline
