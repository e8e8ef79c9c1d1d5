// The executor's state. Every CUDA thread is a fiber, and one runs at a time.
#pragma once
#include <setjmp.h>

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "executor.h"
#include "tensor_cores.h"

inline uint3 threadIdx, blockIdx;
inline dim3 blockDim, gridDim;

namespace executor {

constexpr uint8_t kPoison = 0xFF;  // NaN in every floating-point type.
constexpr size_t kStackBytes = 256 << 10;

struct Range {
  const uint8_t* start = nullptr;
  size_t bytes = 0;

  bool holds(const void* address, size_t size) const {
    const size_t offset = static_cast<const uint8_t*>(address) - start;
    return offset <= bytes && size <= bytes - offset;
  }
};

// Region and Launch are filled in by device/cpu.py.
struct Region {
  Range range;
  const char* name;
  bool writable, constant;
};

struct Launch {
  void (*entry)(const Argument*, size_t);
  const Argument* arguments;
  size_t argument_count;
  const Region* regions;
  size_t region_count;
  Range parameters;  // Holds the arguments and their table.
  dim3 grid, block;
  size_t shared_bytes;
  size_t cluster, resident_blocks;
  uint64_t seed;
  bool chained, cooperative;
  bool extern_shared;  // The build declares it.
  void* outcome;       // Not null for a host launcher, whose entry takes this in place of a count.
};

struct Meeting {
  int arrived = 0;
  unsigned generation = 0;
  uint32_t ended_at = 0;  // Of the last generation, by the clock of hazards.cpp.
};

// Lanes are at most one exchange apart, so two sets of values are enough.
struct WarpMeeting : Meeting {
  Lanes lanes[2];
};

struct Warp {
  unsigned alive = 0;
  unsigned pace = 1;  // It runs in one round out of this many.
  std::map<unsigned, WarpMeeting> meetings;
  uint32_t met_at = 0, released_at = 0, acquired_at = 0;
};

// An access to one word of shared memory. `code` is its offset in the kernel's library.
struct Touch {
  enum Kind : uint8_t { kRead, kWrite, kAtomic };
  uint32_t time, code;
  uint16_t rank;
  uint8_t byte_mask;
  Kind kind;
};

// A word's last write, and the last reads of two threads.
struct History {
  Touch write, reads[2];
};

struct Copy {
  int bytes;
  std::function<void()> land;
};

struct Mbarrier {
  int arrivals, missing_arrivals, missing_bytes = 0;
  unsigned phase = 0;
  std::deque<Copy> copies;
};

struct Wgmma {
  Operands operands;
  float* d;
  int count;
  uint64_t a, b;
  bool accumulate;
  // Where `a` is in registers: this thread's, and what the four lanes of its rows held at the
  // issue.
  const uint32_t* registers = nullptr;
  uint32_t lane_registers[4][4];
};

struct Block;

struct Thread {
  jmp_buf context;
  Range stack;
  Block* block;
  int rank;
  bool ended, arrived_in_cluster;
  std::function<bool()> ready;  // Empty while it waits for nothing.
  std::function<std::string()> waits_for;

  const void* last_address;  // To recognise a spin.
  uint64_t last_value;
  int repeats;

  std::vector<Wgmma> wgmmas;
  size_t committed_wgmmas, newest_group;              // Where in `wgmmas` that group starts.
  std::map<float*, std::vector<float>> accumulators;  // Their true values, while in flight.
  std::vector<std::function<void()>> stores;          // Through TMA. A null ends a group.
  std::vector<std::function<void()>> copies;          // The copies of cp.async that are in flight.
};

struct Cluster {
  std::vector<Block*> blocks;  // Null once a block has ended.
  int missing_threads;         // Yet to arrive at the cluster barrier, which can be used once.
};

struct Block {
  uint3 index;
  std::shared_ptr<Cluster> cluster;
  int cluster_rank;
  std::vector<Thread*> threads;
  int alive;
  std::vector<Warp> warps;
  Meeting barriers[16];
  int votes;
  std::map<const uint64_t*, Mbarrier> mbarriers;
  std::vector<uint8_t> static_shared;  // Kept here while another block runs.
  std::vector<uint8_t> dynamic_storage;
  uint8_t* dynamic_shared;
  std::vector<History> static_history, dynamic_history;
  bool previous_kernel_ended;
};

inline const Launch* launch;
inline Thread* thread;  // Null while host code runs.
inline Meeting grid_meeting;
inline int alive_in_grid;
inline Range library, static_shared;  // The kernel's library, and its thread-local storage.

__attribute__((format(printf, 1, 2))) std::string text(const char* format, ...);
void switch_thread();
void maybe_switch_thread();
void wait_until(std::function<bool()> ready, std::function<std::string()> waits_for);

void check_global(const void* address, size_t bytes, bool is_write);
void check_shared(const void* address, size_t bytes, size_t alignment);
std::string place_of(const void* address);

void forget_hazards();
void note_shared_access(const void* address, size_t bytes, Touch::Kind kind, const void* code);
void note_stray_shuffle(unsigned mask, int source);
void settle_store(const void* next = nullptr, size_t bytes_read = 0);
uint32_t tick();
void release();
void acquire(uint32_t time);

// Where a byte of dynamic shared memory lies under a swizzle of 32, 64 or 128 bytes, or none.
inline uint32_t swizzle(uint32_t address, uint32_t swizzle_bytes) {
  return swizzle_bytes ? address ^ (address >> 7 & (swizzle_bytes / 16 - 1)) << 4 : address;
}

}  // namespace executor
