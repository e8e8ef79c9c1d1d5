// The shared memory layout that TMA writes and wgmma reads: rows of 128 bytes, whose 16-byte
// vectors are permuted by the row number so that eight rows fall in different banks.
#pragma once
#include <ptx/shared.cuh>

namespace gemm_pipeline {

constexpr int kSwizzleBytes = 128;

// The position of a row's 16-byte vector after swizzling.
__device__ inline int swizzled_vector(int row, int vector) { return vector ^ (row % 8); }

// The address field of a wgmma matrix descriptor, for a swizzled tile that starts at a multiple of
// 1024 bytes. Its unit is 16 bytes, so adding 2 moves 32 bytes along the rows.
__device__ inline uint32_t descriptor_address(const void* tile) {
  return ptx::shared_address(tile) / 16 & 0x3FFF;
}

// The matrix descriptor by which wgmma finds an operand in shared memory.
__device__ inline uint64_t swizzled_descriptor(uint32_t address) {
  constexpr uint64_t kSwizzleMode = 1;
  constexpr uint64_t kEightRows = 8 * kSwizzleBytes / 16;
  return kSwizzleMode << 62 | kEightRows << 32 | address;
}

}  // namespace gemm_pipeline
