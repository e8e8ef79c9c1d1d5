// Row-wise argmax, which picks the next token from the logits. Ties go to the lowest index, and NaN
// counts as -inf. One block reduces one row, which is usually still in L2 from the previous kernel.
// Limit: the rate at which one multiprocessor reads L2.
#include <formats.cuh>
#include <ptx/dependent_launch.cuh>

using Value = DTYPE;

constexpr int kThreads = 1024, kLoads = 32;

struct Best {
  float value = -INFINITY;
  int column = 0;

  // A butterfly reduction: afterwards every lane holds the warp's maximum and its column.
  __device__ void share_in_warp() {
    for (int by = 16; by > 0; by /= 2) {
      const Best other{__shfl_xor_sync(~0u, value, by), __shfl_xor_sync(~0u, column, by)};
      if (other.value > value || (other.value == value && other.column < column)) *this = other;
    }
  }
};

extern "C" __global__ void __launch_bounds__(kThreads)
    argmax(const Value* values, int64_t* places, int columns) {
  __shared__ float warp_values[kThreads / 32];
  __shared__ int warp_columns[kThreads / 32];
  const Value* const row = values + static_cast<int64_t>(blockIdx.x) * columns;
  ptx::wait_for_previous_kernel();
  Best best;
  for (int first = threadIdx.x; first < columns; first += kLoads * kThreads) {
    // Indices past the end are clamped to the last column. With no bounds check between the loads,
    // all kLoads of them are in flight at once.
    const auto column_of = [&](int i) { return min(first + i * kThreads, columns - 1); };
    Value held[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) held[i] = row[column_of(i)];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (float{held[i]} > best.value) best = {float{held[i]}, column_of(i)};
    }
  }
  best.share_in_warp();
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  if (lane == 0) warp_values[warp] = best.value, warp_columns[warp] = best.column;
  __syncthreads();
  if (warp > 0) return;
  best = {warp_values[lane], warp_columns[lane]};
  best.share_in_warp();
  if (lane == 0) places[blockIdx.x] = best.column;
}
