// The shared memory layout that TMA writes and wgmma reads: rows of 128 bytes, whose 16-byte
// vectors are permuted by the row number so that eight rows fall in different banks.
#pragma once
#include <ptx/shared.cuh>

namespace gemm_pipeline {

constexpr int kSwizzleBytes = 128;

// The position of a row's 16-byte vector after swizzling.
__device__ inline int swizzled_vector(int row, int vector) { return vector ^ (row % 8); }

// The address field of a wgmma matrix descriptor, for a swizzled tile that starts at a multiple of
// 1024 bytes. Its unit is 16 bytes.
__device__ inline uint32_t descriptor_address(const void* tile) {
  return ptx::shared_address(tile) / 16 & 0x3FFF;
}

// An operand is K-major where each 128 bytes hold one row's step of K. Where it is MN-major, they
// hold one k of 64 rows, and 64 such lines make a box. Either way, 64 rows of a step take 8 KiB.
enum Major { kKMajor, kMnMajor };
constexpr int kBoxRows = 64;

// The matrix descriptor by which wgmma finds one slice of a step, which is a quarter of it.
template <Major Order>
__device__ inline uint64_t swizzled_descriptor(uint32_t address, int slice) {
  constexpr uint64_t kSwizzleMode = 1;
  constexpr uint64_t kEightLines = 8 * kSwizzleBytes / 16;
  constexpr uint64_t kNextBox = Order == kKMajor ? 0 : kBoxRows * kSwizzleBytes / 16;
  constexpr int kNextSlice = Order == kKMajor ? 2 : 2 * kEightLines;
  return (kSwizzleMode << 62 | kEightLines << 32 | kNextBox << 16 | address) + kNextSlice * slice;
}

}  // namespace gemm_pipeline
