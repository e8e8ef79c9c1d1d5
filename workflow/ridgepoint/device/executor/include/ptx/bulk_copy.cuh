// The CPU executor's emulation of kernels/include/ptx/bulk_copy.cuh.
#pragma once
#include <ptx/shared.cuh>

namespace ptx {

// Filled in by device/cpu.py.
struct alignas(64) TensorMap {
  const uint8_t* start;
  int64_t rows, columns, item_bytes, box_rows, box_columns, swizzle_bytes;
  int64_t pitch_bytes, batch;  // A map of two dimensions has a batch of zero.
  int64_t unused[7];
};

struct Corner {
  int column, row, matrix;
};

inline void prefetch_map(const TensorMap&) {}
void load_bulk(void* destination, const void* source, int bytes, uint64_t* barrier, uint64_t);
void load_box(void* destination, const TensorMap& map, int column, int row, uint64_t* barrier,
              uint64_t);
void multicast_bulk(void* destination, const void* source, int bytes, uint64_t* barrier, uint64_t,
                    uint16_t ranks);
void multicast_box(void* destination, const TensorMap& map, int column, int row, uint64_t* barrier,
                   uint64_t, uint16_t ranks);
void load_box(void* destination, const TensorMap& map, Corner corner, uint64_t* barrier, uint64_t);
void multicast_box(void* destination, const TensorMap& map, Corner corner, uint64_t* barrier,
                   uint64_t, uint16_t ranks);

inline void fence_before_stores() {}
void store_box(const void* source, const TensorMap& map, Corner corner);
void commit_stores();
void finish_stores(int but_newest);
template <int Newest = 0>
void wait_until_stores_have_read() {
  finish_stores(Newest);
}

}  // namespace ptx
