// RMSNorm of a row in each block, before a GEMM that takes 16 bits. Where it may, it releases that
// GEMM before it waits for the previous kernel, so that weights load all through this launch.
// Limit: one wait for L2.
#include <formats.cuh>
#include <ptx/dependent_launch.cuh>

using Value = DTYPE;

// norm.py mirrors this. `columns` is a multiple of 8.
struct Norm {
  const Value *x, *gain;
  Value* y;
  int columns;
  float epsilon;
  int early_gain, guards_next;  // As in quantise_fp8/in_a_chain.cu.
};

struct alignas(16) Eight {
  Value values[8];
};

constexpr int kThreads = 256;

// A thread holds `Count` pieces of the row.
template <int Count>
__device__ inline void normalise(const Norm& p) {
  __shared__ float warp_sums[kThreads / 32];
  if (!p.guards_next) ptx::release_next_kernel();
  const int64_t start = static_cast<int64_t>(blockIdx.x) * p.columns;
  const auto column_of = [](int i) { return 8 * (i * kThreads + static_cast<int>(threadIdx.x)); };
  const auto within = [&](int i) { return min(column_of(i), p.columns - 8); };
  Eight gains[Count], held[Count];
  if (!p.early_gain) ptx::wait_for_previous_kernel();
  // Loaded one element at a time, since `gain` may not be aligned to 16 bytes.
#pragma unroll
  for (int i = 0; i < 8 * Count; ++i) {
    gains[i / 8].values[i % 8] = p.gain[within(i / 8) + i % 8];
  }
  ptx::wait_for_previous_kernel();
  if (p.guards_next) ptx::release_next_kernel();
#pragma unroll
  for (int i = 0; i < Count; ++i)
    held[i] = *reinterpret_cast<const Eight*>(p.x + start + within(i));

  float squares = 0;
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    for (const float value : held[i].values)
      squares += column_of(i) < p.columns ? value * value : 0;
  }
  for (int by = 16; by > 0; by /= 2) squares += __shfl_xor_sync(~0u, squares, by);
  if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = squares;
  __syncthreads();
  squares = 0;
  for (const float part : warp_sums) squares += part;
  const float factor = rsqrtf(squares / p.columns + p.epsilon);
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    for (int j = 0; j < 8; ++j) {
      held[i].values[j] =
          static_cast<Value>(float{held[i].values[j]} * factor * float{gains[i].values[j]});
    }
    if (column_of(i) < p.columns) *reinterpret_cast<Eight*>(p.y + start + column_of(i)) = held[i];
  }
}

#define DEFINE_KERNEL(COUNT)                             \
  extern "C" __global__ void __launch_bounds__(kThreads) \
      norm_##COUNT(const __grid_constant__ Norm p) {     \
    normalise<COUNT>(p);                                 \
  }
DEFINE_KERNEL(1) DEFINE_KERNEL(2) DEFINE_KERNEL(4) DEFINE_KERNEL(8)
