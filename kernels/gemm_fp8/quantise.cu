// Quantises a matrix to FP8. Each group gets the scale that maps its largest magnitude to the
// type's largest value. A warp takes a chunk of one row. It serves ridgepoint.calls, and is not
// tuned.
#include <math.h>

#include <formats.cuh>
#include <type_traits>

constexpr int kChunk = 128;
constexpr float kLargest = std::is_same_v<NARROW, e4m3> ? 448 : 57344;

struct Arguments {
  const WIDE* wide;
  NARROW* values;
  float* scales;
  int rows, columns;
  int group_rows, row_stride, chunk_stride;  // These find a chunk's scale.

  // Calls visit(element, scale) for this thread's elements.
  template <typename Visit>
  __device__ void for_each_element(Visit visit) const {
    const int64_t warp = static_cast<int64_t>(blockIdx.x) * (blockDim.x / 32) + threadIdx.x / 32;
    const int64_t chunks = (columns - 1) / kChunk + 1, row = warp / chunks, chunk = warp % chunks;
    if (row >= rows) return;
    float* const scale = scales + row / group_rows * row_stride + chunk * chunk_stride;
    for (int i = threadIdx.x % 32; i < kChunk && chunk * kChunk + i < columns; i += 32) {
      visit(row * columns + chunk * kChunk + i, scale);
    }
  }
};

// The scales start at zero. The bits of a magnitude sort as it does, with NaN on top.
extern "C" __global__ void find_largest(const Arguments matrix) {
  unsigned largest = 0, *group = nullptr;
  matrix.for_each_element([&](int64_t element, float* scale) {
    largest = max(largest, __float_as_uint(static_cast<float>(matrix.wide[element])) & 0x7FFFFFFF);
    group = reinterpret_cast<unsigned*>(scale);
  });
  for (int by = 16; by > 0; by /= 2) largest = max(largest, __shfl_xor_sync(~0u, largest, by));
  if (threadIdx.x % 32 == 0 && group && largest > *group) atomicMax(group, largest);
}

extern "C" __global__ void to_scales(const Arguments matrix, int64_t count) {
  const int64_t i = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i >= count) return;
  const float scale = matrix.scales[i] / kLargest;
  matrix.scales[i] = scale == 0 ? 1 : scale;
}

extern "C" __global__ void narrow(const Arguments matrix) {
  matrix.for_each_element([&](int64_t element, const float* scale) {
    matrix.values[element] = static_cast<NARROW>(static_cast<float>(matrix.wide[element]) / *scale);
  });
}
