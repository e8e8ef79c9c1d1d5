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

__attribute__((const)) uint3 thread_index();
__attribute__((const)) uint3 block_index();
__attribute__((const)) dim3 block_size();
__attribute__((const)) dim3 grid_size();
int lane_index();

// Ends the launch. The message continues "block (..) thread (..) ".
[[noreturn]] __attribute__((format(printf, 1, 2))) void fail(const char* format, ...);

[[noreturn]] void refuse_arguments(const size_t* parameter_bytes, size_t parameters,
                                   const Argument* arguments, size_t count);

// Checks an access, and may let other threads run first.
void access(const void* address, size_t bytes, bool is_write);

// With `threads` zero, it waits for all of the block's threads that have not ended.
void block_barrier(int id, int threads);
void pass_block_barrier(int id, int threads);

// The lanes in `mask` wait for each other, and each gets the values of all.
constexpr int kLaneBytes = 32;
using Lanes = uint8_t[32][kLaneBytes];
const Lanes& exchange(unsigned mask, const void* value, size_t bytes);
void read_lane(unsigned mask, void* value, size_t bytes, int source);

}  // namespace executor
