// What a kernel compiled for the CPU may ask of the executor.
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <vector_types.h>

namespace executor {

struct Argument {
  const void* value;
  size_t bytes;
};

__attribute__((const)) int thread_rank();
int lane_index();

// Ends the launch. The message continues "block (..) thread (..) ".
[[noreturn]] __attribute__((format(printf, 1, 2))) void fail(const char* format, ...);

// Ends the launch, so that its kernel is skipped. The message continues "the CPU executor lacks ".
[[noreturn]] void unsupported(const char* what);
[[noreturn]] void refuse_arguments(const size_t* parameter_bytes, size_t parameters,
                                   const Argument* arguments, size_t count);

// Checks an atomic access that was called from `code`, and may let other threads run first.
void access_atomically(const void* address, size_t bytes, const void* code);
// Tells the search for races that this thread may be signalling to others, or waiting for them.
void fence();

// What `extern __shared__` names. It holds the dynamic shared memory of the block that runs now.
constexpr size_t kMostSharedBytes = 227 << 10;
alignas(1024) extern uint8_t extern_shared[kMostSharedBytes];

// For a host launcher. `entry` gets the closure's address in place of arguments.
void launch_from_host(void (*entry)(const Argument*, size_t), Argument closure, dim3 grid,
                      dim3 block, size_t shared_bytes);
void check_from_host(const void* address, size_t bytes, bool is_write);

// With `threads` zero, it waits for all of the block's threads that have not ended.
void block_barrier(int id, int threads);
void pass_block_barrier(int id, int threads);

// A barrier that counts the threads whose vote is true.
int block_votes(bool vote);
void grid_barrier();

// The lanes in `mask` wait for each other, and each gets the values of all.
constexpr int kLaneBytes = 32;
using Lanes = uint8_t[32][kLaneBytes];
const Lanes& exchange(unsigned mask, const void* value, size_t bytes);
void read_lane(unsigned mask, void* value, size_t bytes, int source);
unsigned ballot(unsigned mask, bool vote);
// Fills an array of 32 values, and returns the lanes that gave one.
unsigned gather(unsigned mask, const void* value, size_t bytes, void* values);

}  // namespace executor
