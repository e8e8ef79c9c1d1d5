// Synchronisation: block barriers, and the shuffles and other collectives of a warp.
#include <string.h>

#include <ptx/cluster.cuh>
#include <utility>

#include "machine.h"

namespace executor {
namespace {

void end_if_full(Meeting& meeting, int expected) {
  if (meeting.arrived >= expected) meeting = {0, meeting.generation + 1, tick()};
}

// `expected` is asked anew each time, since a thread that ends is no longer waited for.
template <typename Expected, typename Name>
void meet(Meeting& meeting, Expected expected, Name name) {
  settle_store();
  const unsigned generation = meeting.generation;
  const auto over = [&] {
    if (meeting.generation == generation) end_if_full(meeting, expected());
    return meeting.generation != generation;
  };
  const auto describe = [&] { return name() + text(" (%d of %d)", meeting.arrived, expected()); };
  ++meeting.arrived;
  over();
  wait_until(std::ref(over), std::ref(describe));
}

}  // namespace

void block_barrier(int id, int threads) {
  Block& block = *thread->block;
  release();
  meet(
      block.barriers[id], [&] { return threads ? threads : block.alive; },
      [&] { return id ? text("barrier %d", id) : "__syncthreads"; });
  acquire(block.barriers[id].ended_at);
}

void pass_block_barrier(int id, int threads) {
  Meeting& meeting = thread->block->barriers[id];
  release();
  ++meeting.arrived;
  end_if_full(meeting, threads);
}

int block_votes(bool vote) {
  int& votes = thread->block->votes;
  votes += vote;
  block_barrier(0, 0);
  const int count = votes;
  block_barrier(0, 0);
  votes -= vote;  // All have done this before any reads the next count, which is behind a barrier.
  return count;
}

void grid_barrier() {
  if (!launch->cooperative) fail("synchronises the grid, which needs `cooperative: true`");
  release();
  meet(
      grid_meeting, [] { return alive_in_grid; }, [] { return std::string("the grid's barrier"); });
  acquire(grid_meeting.ended_at);
}

const Lanes& exchange(unsigned mask, const void* value, size_t bytes) {
  if (!(mask >> lane_index() & 1)) fail("is not in its own mask %#x", mask);
  if (bytes > kLaneBytes) unsupported("a shuffle of such a large type");
  Warp& warp = thread->block->warps[thread->rank / 32];
  WarpMeeting& meeting = warp.meetings[mask];
  Lanes& lanes = meeting.lanes[meeting.generation % 2];
  if (meeting.arrived == 0) memset(lanes, kPoison, sizeof lanes);
  if (bytes) memcpy(lanes[lane_index()], value, bytes);
  meet(
      meeting, [&] { return __builtin_popcount(mask & warp.alive); },
      [&] { return text("lanes %#x of the warp", mask); });
  warp.met_at = std::max(warp.met_at, meeting.ended_at);
  return lanes;
}

void read_lane(unsigned mask, void* value, size_t bytes, int source) {
  const unsigned alive = thread->block->warps[thread->rank / 32].alive;
  if (!((mask & alive) >> source & 1)) note_stray_shuffle(mask, source);
  memcpy(value, exchange(mask, value, bytes)[source], bytes);
}

unsigned ballot(unsigned mask, bool vote) {
  const Lanes& lanes = exchange(mask, &vote, 1);
  unsigned votes = 0;
  for (int lane = 0; lane < 32; ++lane) votes |= unsigned{lanes[lane][0] == 1} << lane;
  return votes;
}

unsigned gather(unsigned mask, const void* value, size_t bytes, void* values) {
  const Lanes& lanes = exchange(mask, value, bytes);
  for (int lane = 0; lane < 32; ++lane) memcpy((char*)values + lane * bytes, lanes[lane], bytes);
  return ballot(mask, true);
}

}  // namespace executor

void ptx::store_matrices(void* row, const uint32_t (&pairs)[4], bool transposed) {
  using namespace executor;
  check_shared(row, 16, 16);
  const Lanes& lanes = exchange(~0u, pairs, sizeof pairs);
  const int matrix = lane_index() / 8, stored_row = lane_index() % 8;
  for (int i = 0; i < 8; ++i) {
    const int held_row = transposed ? i : stored_row, column = transposed ? stored_row : i;
    const uint8_t* element = lanes[4 * held_row + column / 2] + 4 * matrix + 2 * (column % 2);
    memcpy(static_cast<uint8_t*>(row) + 2 * i, element, 2);
  }
}

void ptx::load_matrices(uint32_t (&pairs)[4], const void* row, bool transposed) {
  using namespace executor;
  check_shared(row, 16, 16);
  const Lanes& rows = exchange(~0u, row, 16);
  for (int i = 0; i < 8; ++i) {
    const int held_row = lane_index() / 4, column = lane_index() % 4 * 2 + i % 2;
    const uint8_t* stored = rows[i / 2 * 8 + (transposed ? column : held_row)];
    memcpy(reinterpret_cast<uint8_t*>(pairs) + 2 * i, stored + 2 * (transposed ? held_row : column),
           2);
  }
}

int ptx::cluster_rank() { return executor::thread->block->cluster_rank; }

void ptx::cluster_arrive() {
  using namespace executor;
  if (std::exchange(thread->arrived_in_cluster, true)) unsupported("a second cluster barrier");
  release();
  --thread->block->cluster->missing_threads;
}

void ptx::cluster_wait() {
  using namespace executor;
  if (!thread->arrived_in_cluster) fail("waits at the cluster barrier without having arrived");
  wait_until([] { return thread->block->cluster->missing_threads == 0; },
             [] { return "the cluster barrier"; });
  acquire(tick());
}
