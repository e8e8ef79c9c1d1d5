// The CPU executor's emulation of kernels/include/ptx/bulk_copy.cuh.
#pragma once
#include <ptx/shared.cuh>

namespace ptx {

// Filled in by device/cpu.py.
struct alignas(64) TensorMap {
  const uint8_t* start;
  int64_t rows, columns, item_bytes, box_rows, box_columns, swizzle_bytes;
  int64_t unused[9];
};

inline void prefetch_map(const TensorMap&) {}
void load_bulk(void* destination, const void* source, int bytes, uint64_t* barrier, uint64_t);
void load_box(void* destination, const TensorMap& map, int column, int row, uint64_t* barrier,
              uint64_t);
void multicast_bulk(void* destination, const void* source, int bytes, uint64_t* barrier, uint64_t,
                    uint16_t ranks);
void multicast_box(void* destination, const TensorMap& map, int column, int row, uint64_t* barrier,
                   uint64_t, uint16_t ranks);

}  // namespace ptx
