// The layout that the copy engine writes and wgmma reads: rows of 128 bytes, whose 16-byte pieces
// are permuted by the row number so that eight rows fall in different banks.
#pragma once
#include <ptx/shared.cuh>

constexpr int kSwizzleBytes = 128;

// Where piece `piece` of a row lies within that row.
__device__ inline int swizzled_piece(int row, int piece) { return piece ^ (row % 8); }

// Of such a tile, which starts at a multiple of 1024 bytes. It counts 16 bytes, so adding 2 moves
// 32 bytes along the rows.
__device__ inline uint32_t descriptor_address(const void* tile) {
  return ptx::shared_address(tile) / 16 & 0x3FFF;
}

// What wgmma takes for an operand.
__device__ inline uint64_t swizzled_descriptor(uint32_t address) {
  constexpr uint64_t kSwizzleMode = 1;
  constexpr uint64_t kEightRows = 8 * kSwizzleBytes / 16;
  return kSwizzleMode << 62 | kEightRows << 32 | address;
}
