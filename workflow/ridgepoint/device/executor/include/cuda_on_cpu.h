// Included before a kernel's source when g++ compiles it: CUDA's keywords and built-in functions.
#pragma once
#include <math.h>
#include <stdint.h>
#include <string.h>
#include <vector_functions.h>
#include <vector_types.h>

#include <utility>

#include "executor.h"

// Static shared memory becomes the library's thread-local storage, which nothing else uses. That
// gives the executor one range to poison, and to swap between blocks.
#undef __shared__
#define __shared__ thread_local
#undef __launch_bounds__
#define __launch_bounds__(...)
#undef __grid_constant__
#define __grid_constant__

#define threadIdx (executor::thread_index())
#define blockIdx (executor::block_index())
#define blockDim (executor::block_size())
#define gridDim (executor::grid_size())
constexpr int warpSize = 32;

inline void __syncthreads() { executor::block_barrier(0, 0); }
inline void __syncwarp(unsigned mask = ~0u) { executor::exchange(mask, nullptr, 0); }
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __trap() { executor::fail("trapped"); }

template <typename T>
T __ldg(const T* pointer) {
  return *pointer;
}
template <typename A, typename B>
auto min(A a, B b) {
  return b < a ? b : a;
}
template <typename A, typename B>
auto max(A a, B b) {
  return a < b ? b : a;
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (picks >> 4 * i & 7) & 0xFF) << 8 * i;
  return result;
}
inline float __uint_as_float(unsigned bits) {
  float value;
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}
inline unsigned __float_as_uint(float value) {
  unsigned bits;
  __builtin_memcpy(&bits, &value, sizeof bits);
  return bits;
}
#define __expf expf
#define __logf logf
#define rsqrtf(x) (1 / sqrtf(x))

namespace executor {

// `source(lane, base)` is the lane to read, where `base` starts the lane's group of `width`.
template <typename T, typename Source>
T shuffle(unsigned mask, T value, int width, Source source) {
  const int lane = lane_index();
  read_lane(mask, &value, sizeof(T), source(lane, lane / width * width));
  return value;
}

// Not instrumented, since an instrumented access may switch threads between the read and the write.
template <typename T, typename Update>
__attribute__((no_sanitize_thread)) T atomically(T* address, Update update) {
  access(address, sizeof(T), true);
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

#define EXECUTOR_ATOMIC(NAME, RESULT)                                         \
  template <typename T, typename Operand>                                     \
  T NAME(T* address, Operand operand) {                                       \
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
EXECUTOR_ATOMIC(atomicInc, old >= value ? 0 : old + 1)

template <typename T, typename Expected, typename Operand>
T atomicCAS(T* address, Expected expected, Operand value) {
  return executor::atomically(address,
                              [=](T old) -> T { return old == T(expected) ? value : old; });
}

#define EXECUTOR_ENTRY(SYMBOL, ...)                                                            \
  extern "C" void executor_entry_##SYMBOL(const executor::Argument* arguments, size_t count) { \
    executor::call(&__VA_ARGS__, arguments, count);                                            \
  }
