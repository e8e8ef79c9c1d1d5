// A launch for the largest magnitudes, one for the scales and one for the values. A warp takes 128
// elements of one row, one at a time.
// Limit: the matrix is read twice in narrow loads, after a memset of the scales.
#include "problem.cuh"

constexpr int kChunk = 128;

// Calls visit(row, column, scale) for this thread's elements.
template <typename Visit>
__device__ inline void for_each_element(const Problem& p, Visit visit) {
  const int64_t warp = static_cast<int64_t>(blockIdx.x) * (blockDim.x / 32) + threadIdx.x / 32;
  const int64_t chunks = (p.columns - 1) / kChunk + 1, row = warp / chunks;
  const int64_t left = warp % chunks * kChunk;
  if (row >= p.rows) return;
  float* const scale = p.scale_of(row / p.group_rows, left / p.group_columns);
  for (int i = threadIdx.x % 32; i < kChunk && left + i < p.columns; i += 32) {
    visit(row, left + i, scale);
  }
}

extern "C" __global__ void find_largest(const Problem p) {
  uint32_t largest = 0, *group = nullptr;
  for_each_element(p, [&](int64_t row, int64_t column, float* scale) {
    largest = max(largest, magnitude_bits(p.wide[row * p.pitch + column]));
    group = reinterpret_cast<uint32_t*>(scale);
  });
  for (int by = 16; by > 0; by /= 2) largest = max(largest, __shfl_xor_sync(~0u, largest, by));
  if (threadIdx.x % 32 == 0 && group && largest > *group) atomicMax(group, largest);
}

extern "C" __global__ void to_scales(const Problem p) {
  const int64_t i = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < static_cast<int64_t>(p.down) * p.across)
    p.scales[i] = scale_for(__float_as_uint(p.scales[i]), p.input_scale);
}

extern "C" __global__ void narrow(const Problem p) {
  for_each_element(p, [&](int64_t row, int64_t column, const float* scale) {
    const float value = p.wide[row * p.pitch + column];
    p.values[row * p.columns + column] = static_cast<Narrow>(value / *scale);
  });
}
