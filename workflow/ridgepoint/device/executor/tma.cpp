// mbarriers and asynchronous copies. A copy poisons its destination at once, and lands only when
// a thread waits for its barrier.
#include <string.h>

#include <ptx/async_copy.cuh>
#include <ptx/bulk_copy.cuh>
#include <ptx/cluster.cuh>
#include <ptx/mbarrier.cuh>

#include "machine.h"

namespace executor {
namespace {

Block& block_of_rank(int rank) {
  const auto& blocks = thread->block->cluster->blocks;
  if (size_t(rank) >= blocks.size()) fail("reaches for rank %d, which its cluster lacks", rank);
  if (!blocks[rank]) fail("reaches into the block of rank %d, which has ended", rank);
  return *blocks[rank];
}

// The same place in the shared memory of a block of this cluster.
template <typename T>
T* place_in(const Block& block, T* mine) {
  if (&block == thread->block) return mine;
  return reinterpret_cast<T*>(block.dynamic_shared + ptx::shared_address(mine));
}

Mbarrier& mbarrier_at(Block& block, const uint64_t* address) {
  const auto found = block.mbarriers.find(place_in(block, const_cast<uint64_t*>(address)));
  if (found == block.mbarriers.end()) {
    fail("uses an mbarrier that is not initialised, at %s", place_of(address).c_str());
  }
  return found->second;
}

void end_phase_if_complete(Mbarrier& barrier) {
  if (barrier.missing_arrivals != 0 || barrier.missing_bytes != 0) return;
  barrier.missing_arrivals = barrier.arrivals;
  ++barrier.phase;
}

void land_copies(Mbarrier& barrier) {
  while (barrier.missing_arrivals == 0 && barrier.missing_bytes > 0 && !barrier.copies.empty()) {
    barrier.copies.front().land();
    barrier.missing_bytes -= barrier.copies.front().bytes;
    barrier.copies.pop_front();
    end_phase_if_complete(barrier);
  }
}

void arrive(Block& block, uint64_t* address, int bytes) {
  Mbarrier& barrier = mbarrier_at(block, address);
  if (barrier.missing_arrivals-- == 0) {
    fail("arrives at the mbarrier at %s, though nobody has waited for its last phase to end",
         place_of(address).c_str());
  }
  release();
  barrier.missing_bytes += bytes;
  end_phase_if_complete(barrier);
  switch_thread();
}

// To each block in `ranks`. land(place) is given the destination in that block.
template <typename Land>
void start_copy(void* destination, int bytes, size_t alignment, uint64_t* barrier, unsigned ranks,
                Land land) {
  check_shared(destination, bytes, alignment);
  for (int rank = 0; ranks >> rank; ++rank) {
    if (!(ranks >> rank & 1)) continue;
    Block& block = block_of_rank(rank);
    uint8_t* const place = place_in(block, static_cast<uint8_t*>(destination));
    memset(place, kPoison, bytes);
    mbarrier_at(block, barrier).copies.push_back({bytes, [=] { land(place); }});
  }
  maybe_switch_thread();
}

void check_box(const ptx::TensorMap& map, ptx::Corner corner, bool has_batch, bool is_write) {
  if (has_batch != (map.batch > 0)) fail("uses a tensor map with the wrong number of dimensions");
  if (corner.column * map.item_bytes % 16) {
    fail("copies a box that starts at no multiple of 16 bytes");
  }
  const int64_t rows = map.rows * std::max<int64_t>(1, map.batch);
  check_global(map.start, (rows - 1) * map.pitch_bytes + map.columns * map.item_bytes, is_write);
}

int bytes_of_box(const ptx::TensorMap& map) {
  return map.box_rows * map.box_columns * map.item_bytes;
}

// Calls visit(piece, place, bytes) for each 16 bytes of a box in shared memory. The first `bytes`
// of them lie inside the matrix, at `place`.
template <typename Visit>
void for_each_piece(uint8_t* shared, uint32_t address, const ptx::TensorMap& map,
                    ptx::Corner corner, Visit visit) {
  const int64_t width = map.columns * map.item_bytes, left = corner.column * map.item_bytes;
  const bool is_in_batch = corner.matrix >= 0 && corner.matrix < std::max<int64_t>(1, map.batch);
  for (int64_t y = corner.row; y < corner.row + map.box_rows; ++y) {
    for (int64_t x = left; x < left + map.box_columns * map.item_bytes; x += 16, address += 16) {
      const bool is_inside = is_in_batch && y >= 0 && y < map.rows && x >= 0 && x < width;
      const int64_t offset = is_inside ? (corner.matrix * map.rows + y) * map.pitch_bytes + x : 0;
      visit(shared + swizzle(address, map.swizzle_bytes), const_cast<uint8_t*>(map.start) + offset,
            is_inside ? std::min<int64_t>(16, width - x) : 0);
    }
  }
}

void start_box(void* destination, const ptx::TensorMap& map, ptx::Corner corner, bool has_batch,
               uint64_t* barrier, uint16_t ranks) {
  check_box(map, corner, has_batch, false);
  const uint32_t address = ptx::shared_address(destination);
  start_copy(destination, bytes_of_box(map), 128, barrier, ranks, [=](uint8_t* to) {
    for_each_piece(to - address, address, map, corner, [](auto* piece, auto* place, int bytes) {
      memset(piece, 0, 16);
      memcpy(piece, place, bytes);
    });
  });
}

// Makes a thread's copies, but for those of its newest groups.
void finish_groups(std::vector<std::function<void()>>& copies, int but_newest) {
  if (!copies.empty() && copies.back()) fail("waits for an uncommitted copy");
  switch_thread();
  auto end = copies.begin();
  for (int groups = std::count(end, copies.end(), nullptr); groups > but_newest; ++end) {
    *end ? (*end)() : void(--groups);
  }
  copies.erase(copies.begin(), end);
}

}  // namespace
}  // namespace executor

namespace ptx {
using namespace executor;

void mbarrier_init(uint64_t* barrier, int arrivals) {
  check_shared(barrier, 8, 8);
  thread->block->mbarriers[barrier] = {arrivals, arrivals};
}

void mbarrier_arrive_expecting(uint64_t* barrier, int bytes) {
  arrive(*thread->block, barrier, bytes);
}
void mbarrier_arrive_in_block(uint64_t* barrier, int rank) {
  arrive(block_of_rank(rank), barrier, 0);
}

bool mbarrier_test(uint64_t* address, uint32_t parity) {
  bool ended = mbarrier_at(*thread->block, address).phase % 2 != parity;
  read_lane(~0u, &ended, sizeof ended, 0);
  if (ended) acquire(tick());
  return ended;
}

void mbarrier_wait(uint64_t* address, uint32_t parity) {
  Mbarrier& barrier = mbarrier_at(*thread->block, address);
  const auto ended = [&] {
    if (barrier.phase % 2 == parity) land_copies(barrier);
    return barrier.phase % 2 != parity;
  };
  const auto describe = [&] {
    return text("parity %u of the mbarrier at %s, which lacks %d arrivals and %d bytes", parity,
                place_of(address).c_str(), barrier.missing_arrivals, barrier.missing_bytes);
  };
  wait_until(std::ref(ended), std::ref(describe));
  acquire(tick());
}

void multicast_bulk(void* destination, const void* source, int bytes, uint64_t* barrier, uint64_t,
                    uint16_t ranks) {
  if (bytes <= 0 || bytes % 16 || reinterpret_cast<uintptr_t>(source) % 16) {
    fail("copies %d bytes from %s; both must be multiples of 16", bytes, place_of(source).c_str());
  }
  check_global(source, bytes, false);
  start_copy(destination, bytes, 16, barrier, ranks,
             [=](uint8_t* to) { memcpy(to, source, bytes); });
}

void multicast_box(void* destination, const TensorMap& map, int column, int row, uint64_t* barrier,
                   uint64_t, uint16_t ranks) {
  start_box(destination, map, {column, row, 0}, false, barrier, ranks);
}

void multicast_box(void* destination, const TensorMap& map, Corner corner, uint64_t* barrier,
                   uint64_t, uint16_t ranks) {
  start_box(destination, map, corner, true, barrier, ranks);
}

void load_box(void* destination, const TensorMap& map, Corner corner, uint64_t* barrier, uint64_t) {
  multicast_box(destination, map, corner, barrier, 0, 1 << cluster_rank());
}

// A store reads shared memory only when it is waited for.
void store_box(const void* source, const TensorMap& map, Corner corner) {
  check_box(map, corner, true, true);
  check_shared(source, bytes_of_box(map), 128);
  thread->stores.push_back([=, address = shared_address(source)] {
    for_each_piece(dynamic_shared(), address, map, corner,
                   [](auto* piece, auto* place, int bytes) { memcpy(place, piece, bytes); });
  });
}

void commit_stores() { thread->stores.push_back(nullptr); }

void finish_stores(int but_newest) { finish_groups(thread->stores, but_newest); }

void copy_async(void* destination, const void* source, bool reads) {
  check_shared(destination, 16, 16);
  if (reinterpret_cast<uintptr_t>(source) % 16)
    fail("copies from %s, which is not aligned to 16", place_of(source).c_str());
  if (reads) check_global(source, 16, false);
  memset(destination, kPoison, 16);
  thread->copies.push_back(
      [=] { reads ? memcpy(destination, source, 16) : memset(destination, 0, 16); });
}

void commit_copies() { thread->copies.push_back(nullptr); }

void finish_copies(int but_newest) { finish_groups(thread->copies, but_newest); }

void load_bulk(void* destination, const void* source, int bytes, uint64_t* barrier, uint64_t) {
  multicast_bulk(destination, source, bytes, barrier, 0, 1 << cluster_rank());
}

void load_box(void* destination, const TensorMap& map, int column, int row, uint64_t* barrier,
              uint64_t) {
  multicast_box(destination, map, column, row, barrier, 0, 1 << cluster_rank());
}

void send_to_block(float4* destination, float4 value, uint64_t* barrier, int rank) {
  start_copy(destination, 16, 16, barrier, 1 << rank, [=](uint8_t* to) { memcpy(to, &value, 16); });
}

}  // namespace ptx
