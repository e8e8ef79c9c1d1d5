// Notices races on shared memory, and shuffles from a lane that takes no part. Either may be
// harmless, so the launch goes on, and the check names them if the result is wrong.
//
// Two accesses are ordered if, after the first, its warp has released and the other's warp has
// acquired; or if both lanes have met in their warp since. That never mistakes order for a race.
#include <execinfo.h>
#include <string.h>

#include <algorithm>
#include <utility>

#include "machine.h"

namespace executor {
namespace {

uint32_t now;  // Counts the synchronisations of a launch.
std::string race, stray_shuffle;

// A hook runs before its store, so whether that changes anything shows only at the next event.
struct {
  const uint8_t* address = nullptr;
  size_t bytes;
  uint8_t before[16];
  Touch touch;
  bool has_waited;
} pending_store;

// An offset into the kernel's library that lies within the call which returns to `code`.
uint32_t offset_of(const void* code) {
  return library.holds(code, 1) ? static_cast<const uint8_t*>(code) - library.start - 1 : 0;
}

// The calls that led here, as device/hazards.py reads them.
std::string callers() {
  void* frames[16];
  std::string offsets;
  for (int i = 0, count = backtrace(frames, 16); i < count; ++i) {
    if (const uint32_t offset = offset_of(frames[i])) offsets += text(" %x", offset);
  }
  return "{" + offsets + " }";
}

bool is_ordered(const Touch& earlier) {
  const Warp &theirs = thread->block->warps[earlier.rank / 32],
             &ours = thread->block->warps[thread->rank / 32];
  if (earlier.rank == thread->rank) return true;
  if (&theirs == &ours && ours.met_at > earlier.time) return true;
  return theirs.released_at > earlier.time && ours.acquired_at > earlier.time;
}

void check(const Touch& earlier, const Touch& later, const void* address) {
  if (!race.empty() || !(earlier.byte_mask & later.byte_mask) || is_ordered(earlier)) return;
  if (earlier.kind == Touch::kAtomic && later.kind == Touch::kAtomic) return;
  const char* const verbs[] = {"reads", "writes", "updates"};
  race = text(
      "a race on shared memory: in block (%u,%u,%u), thread %d %s %s at {%x}, and thread %d %s it "
      "at {%x}, with no barrier between them",
      blockIdx.x, blockIdx.y, blockIdx.z, earlier.rank, verbs[earlier.kind],
      place_of(address).c_str(), earlier.code, later.rank, verbs[later.kind], later.code);
}

// Calls visit(history, touch, address) for each word of shared memory that an access covers.
template <typename Visit>
void for_each_word(const uint8_t* address, size_t bytes, Touch touch, Visit visit) {
  Block& block = *thread->block;
  const bool is_static = static_shared.holds(address, bytes);
  std::vector<History>& words = is_static ? block.static_history : block.dynamic_history;
  words.resize((is_static ? static_shared.bytes : launch->shared_bytes) / 4 + 1);
  const size_t first = address - (is_static ? static_shared.start : block.dynamic_shared);
  for (size_t at = first, end = first + bytes; at < end; at = at / 4 * 4 + 4) {
    touch.byte_mask = (1 << std::min(end - at, 4 - at % 4)) - 1 << at % 4;
    visit(words[at / 4], touch, address + (at - first));
  }
}

void note_read(History& word, const Touch& touch, const void* address) {
  check(word.write, touch, address);
  if (word.reads[0].rank != touch.rank) word.reads[1] = word.reads[0];
  word.reads[0] = touch;
}

void note_write(History& word, const Touch& touch, const void* address) {
  for (const Touch& earlier : {word.write, word.reads[0], word.reads[1]}) {
    check(earlier, touch, address);
  }
  word.write = touch;
}

// Where several threads store the same value, each may read it back.
void note_silent_write(History& word, const Touch&, const void*) {
  if (word.write.byte_mask && !is_ordered(word.write)) word.write = {};
}

}  // namespace

void forget_hazards() { now = 0, race = stray_shuffle = "", pending_store.address = nullptr; }

void settle_store(const void* next, size_t bytes_read) {
  const uint8_t* const address = pending_store.address;
  if (!address) return;
  const bool is_silent = !memcmp(address, pending_store.before, pending_store.bytes);
  // The copy of a struct calls the hook for its source between that for its target and the store.
  const bool may_be_a_copy = is_silent && next != address && bytes_read == pending_store.bytes;
  if (may_be_a_copy && !std::exchange(pending_store.has_waited, true)) return;
  pending_store.address = nullptr;
  for_each_word(address, pending_store.bytes, pending_store.touch,
                is_silent ? note_silent_write : note_write);
}

void note_shared_access(const void* address, size_t bytes, Touch::Kind kind, const void* code) {
  const Touch touch{now, offset_of(code), uint16_t(thread->rank), 0, kind};
  const auto* const start = static_cast<const uint8_t*>(address);
  if (kind == Touch::kWrite && bytes <= sizeof pending_store.before) {
    pending_store = {start, bytes, {}, touch};
    memcpy(pending_store.before, address, bytes);
  } else {
    for_each_word(start, bytes, touch, kind == Touch::kRead ? note_read : note_write);
  }
}

uint32_t tick() { return ++now; }

void release() { settle_store(), thread->block->warps[thread->rank / 32].released_at = tick(); }

void acquire(uint32_t time) {
  uint32_t& acquired_at = thread->block->warps[thread->rank / 32].acquired_at;
  acquired_at = std::max(acquired_at, time);
}

void fence() { release(), acquire(tick()); }

void note_stray_shuffle(unsigned mask, int source) {
  if (!stray_shuffle.empty()) return;
  const std::string why =
      mask >> source & 1 ? "has ended or does not exist" : text("is outside its mask %#x", mask);
  stray_shuffle = text("the shuffle at %s has lane %d read lane %d, which %s", callers().c_str(),
                       lane_index(), source, why.c_str());
}

extern "C" const char* executor_race() { return race.c_str(); }
extern "C" const char* executor_stray_shuffle() { return stray_shuffle.c_str(); }

}  // namespace executor
