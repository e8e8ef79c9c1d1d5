// Included before a kernel's source when g++ compiles it: CUDA's keywords and built-in functions.
#pragma once
#include <limits.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vector_functions.h>
#include <vector_types.h>

#include <type_traits>
#include <utility>

#include "executor.h"
#include "intrinsics.h"
#include "runtime.h"

// Static shared memory becomes the library's thread-local storage, which nothing else uses. That
// gives the executor one range to poison, and to swap between blocks.
#undef __shared__
#define __shared__ thread_local
#undef __launch_bounds__
#define __launch_bounds__(...)
#undef __grid_constant__
#define __grid_constant__

#undef __forceinline__
#define __forceinline__ inline
#undef __noinline__
#define __noinline__
#define __builtin_assume(condition)

// The executor sets these before each thread's turn.
extern const uint3 threadIdx, blockIdx;
extern const dim3 blockDim, gridDim;
constexpr int warpSize = 32;

inline void __syncthreads() { executor::block_barrier(0, 0); }
inline void __syncwarp(unsigned mask = ~0u) { executor::exchange(mask, nullptr, 0); }
inline void __threadfence() { executor::fence(); }
inline void __threadfence_block() { executor::fence(); }
inline void __trap() { executor::fail("trapped"); }

inline void __threadfence_system() { executor::fence(); }
inline void __nanosleep(unsigned) {}
inline int __syncthreads_count(int vote) { return executor::block_votes(vote); }
inline int __syncthreads_or(int vote) { return executor::block_votes(vote) != 0; }
inline int __syncthreads_and(int vote) { return executor::block_votes(!vote) == 0; }
inline unsigned __ballot_sync(unsigned mask, int vote) { return executor::ballot(mask, vote); }
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

namespace executor {

// `source(lane, base)` is the lane to read, where `base` starts the lane's group of `width`.
template <typename T, typename Source>
T shuffle(unsigned mask, T value, int width, Source source) {
  const int lane = lane_index();
  read_lane(mask, &value, sizeof(T), source(lane, lane / width * width));
  return value;
}

// Calls `visit(lane, its_value)` for each lane of the mask that has not ended.
template <typename T, typename Visit>
void for_each_lane(unsigned mask, T value, Visit visit) {
  T values[32];
  const unsigned present = gather(mask, &value, sizeof(T), values);
  for (int lane = 0; lane < 32; ++lane) {
    if (present >> lane & 1) visit(lane, values[lane]);
  }
}

// Not instrumented, since an instrumented access may switch threads between the read and the write.
template <typename T, typename Update>
__attribute__((no_sanitize_thread, noinline)) T atomically(T* address, Update update) {
  access_atomically(address, sizeof(T), __builtin_return_address(0));
  const T old = *address;
  *address = update(old);
  return old;
}

// Calls a kernel with arguments from a table of (pointer, size) pairs.
template <typename... Parameters, size_t... Index>
void call(void (*kernel)(Parameters...), const Argument* arguments, size_t count,
          std::index_sequence<Index...>) {
  if (count != sizeof...(Index) || ((arguments[Index].bytes != sizeof(Parameters)) || ...)) {
    const size_t sizes[] = {sizeof(Parameters)..., 0};
    refuse_arguments(sizes, sizeof...(Index), arguments, count);
  }
  kernel(*static_cast<const Parameters*>(arguments[Index].value)...);
}

template <typename... Parameters>
void call(void (*kernel)(Parameters...), const Argument* arguments, size_t count) {
  call(kernel, arguments, count, std::index_sequence_for<Parameters...>{});
}

}  // namespace executor

#define EXECUTOR_SHUFFLE(NAME, SOURCE)                                                        \
  template <typename T>                                                                       \
  T NAME(unsigned mask, T value, int by, int width = 32) {                                    \
    return executor::shuffle(mask, value, width, [=](int lane, int base) { return SOURCE; }); \
  }
EXECUTOR_SHUFFLE(__shfl_sync, base + (by & (width - 1)))
EXECUTOR_SHUFFLE(__shfl_up_sync, lane - by >= base ? lane - by : lane)
EXECUTOR_SHUFFLE(__shfl_down_sync, lane + by < base + width ? lane + by : lane)
EXECUTOR_SHUFFLE(__shfl_xor_sync, (lane ^ by) < base + width ? lane ^ by : lane)

template <typename T>
unsigned __match_any_sync(unsigned mask, T value) {
  unsigned same = 0;
  executor::for_each_lane(mask, value, [&](int lane, T other) {
    same |= unsigned{memcmp(&other, &value, sizeof(T)) == 0} << lane;
  });
  return same;
}

#define EXECUTOR_REDUCE(NAME, RESULT)                             \
  template <typename T>                                           \
  T __reduce_##NAME##_sync(unsigned mask, T value) {              \
    executor::for_each_lane(mask, value, [&](int lane, T other) { \
      if (lane != executor::lane_index()) value = RESULT;         \
    });                                                           \
    return value;                                                 \
  }
EXECUTOR_REDUCE(add, value + other)
EXECUTOR_REDUCE(min, min(value, other))
EXECUTOR_REDUCE(max, max(value, other))
EXECUTOR_REDUCE(and, value& other)
EXECUTOR_REDUCE(or, value | other)
EXECUTOR_REDUCE(xor, value ^ other)

#define EXECUTOR_ATOMIC(NAME, RESULT)                                         \
  template <typename T, typename Operand>                                     \
  __attribute__((always_inline)) inline T NAME(T* address, Operand operand) { \
    const T value = operand;                                                  \
    return executor::atomically(address, [=](T old) -> T { return RESULT; }); \
  }
EXECUTOR_ATOMIC(atomicAdd, old + value)
EXECUTOR_ATOMIC(atomicSub, old - value)
EXECUTOR_ATOMIC(atomicExch, value)
EXECUTOR_ATOMIC(atomicMin, min(old, value))
EXECUTOR_ATOMIC(atomicMax, max(old, value))
EXECUTOR_ATOMIC(atomicAnd, old& value)
EXECUTOR_ATOMIC(atomicOr, old | value)
EXECUTOR_ATOMIC(atomicXor, old ^ value)
EXECUTOR_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1)
EXECUTOR_ATOMIC(atomicInc, old >= value ? 0 : old + 1)

template <typename T, typename Expected, typename Operand>
__attribute__((always_inline)) inline T atomicCAS(T* address, Expected expected, Operand value) {
  return executor::atomically(address,
                              [=](T old) -> T { return old == T(expected) ? value : old; });
}

#define atomicAdd_block atomicAdd
#define atomicAdd_system atomicAdd

#define EXECUTOR_EXPORT extern "C" __attribute__((visibility("default")))
#define EXECUTOR_SYMBOL(NAME) \
  EXECUTOR_EXPORT const executor::Argument executor_symbol_##NAME{&NAME, sizeof NAME};
#define EXECUTOR_ENTRY(SYMBOL, ...)                                                 \
  EXECUTOR_EXPORT void executor_entry_##SYMBOL(const executor::Argument* arguments, \
                                               size_t count) {                      \
    executor::call(&__VA_ARGS__, arguments, count);                                 \
  }
