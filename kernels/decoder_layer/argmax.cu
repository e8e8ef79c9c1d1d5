// The column of each row's largest value, which is the next token. Of equal values the first wins,
// and a NaN never does. One block takes a row, which the head has just left in L2.
// Limit: the rate at which one multiprocessor reads L2.
#include <formats.cuh>
#include <ptx/dependent_launch.cuh>

using Value = DTYPE;

constexpr int kThreads = 1024, kLoads = 32;

struct Best {
  float value = -INFINITY;
  int column = 0;

  // Leaves the warp's best in every lane.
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
    // Past the end a thread reads the last column again, so that no branch parts the loads.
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
