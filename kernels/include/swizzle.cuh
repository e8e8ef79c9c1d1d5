// The layout that the copy engine writes and wgmma reads: rows of 128 bytes, whose 16-byte pieces
// are permuted by the row number so that eight rows fall in different banks.
#pragma once
#include <ptx/shared.cuh>

constexpr int kSwizzleBytes = 128;

// Where piece `piece` of a row lies within that row.
__device__ inline int swizzled_piece(int row, int piece) { return piece ^ (row % 8); }

// wgmma's descriptor of such a tile, which starts at a multiple of 1024 bytes.
// Addresses in it count 16 bytes, so adding 2 moves 32 bytes along the rows.
__device__ inline uint64_t swizzled_descriptor(const void* tile) {
  constexpr uint64_t kSwizzleMode = 1;
  constexpr uint64_t kEightRows = 8 * kSwizzleBytes / 16;
  return kSwizzleMode << 62 | kEightRows << 32 | (ptx::shared_address(tile) / 16 & 0x3FFF);
}
