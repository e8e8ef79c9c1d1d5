// Repacks weights beforehand, so that each stage is one contiguous bulk copy.
#pragma once
#include <gemm_pipeline/copy_rows.cuh>
#include <gemm_pipeline/swizzle.cuh>

namespace gemm_pipeline {

// Writes one stage for each block of the launch. The layout is [step][tile][row][128 bytes],
// swizzled and padded with zeros. vector_at(row, byte) reads 16 bytes of the original weights.
//
// Blocks advance together, so they then read neighbouring stages. With a tile's steps side by side,
// some K would put them all on a few of memory's channels.
template <typename Read>
__device__ inline void pack_stage(uint4* packed, int n, int row_bytes, int tile_n, Read vector_at) {
  constexpr int kVectors = kSwizzleBytes / 16;
  const int tiles = gridDim.x / ((row_bytes + kSwizzleBytes - 1) / kSwizzleBytes);
  uint4* const stage = packed + static_cast<int64_t>(blockIdx.x) * tile_n * kVectors;
  for (int i = threadIdx.x; i < tile_n * kVectors; i += blockDim.x) {
    const int row = i / kVectors, vector = i % kVectors;
    const int64_t w_row = blockIdx.x % tiles * tile_n + row;
    const int byte = blockIdx.x / tiles * kSwizzleBytes + 16 * vector;
    stage[row * kVectors + swizzled_vector(row, vector)] =
        w_row < n && byte < row_bytes ? vector_at(w_row, byte) : uint4{};
  }
}

// The same, from row-major weights whose rows lie `pitch` bytes apart.
__device__ inline void pack_row_major(const uint8_t* w, uint4* packed, int n, int row_bytes,
                                      int tile_n, int64_t pitch) {
  pack_stage(packed, n, row_bytes, tile_n, [&](int64_t row, int byte) {
    return vector_of_row(w + row * pitch, byte, row_bytes);
  });
}

}  // namespace gemm_pipeline
