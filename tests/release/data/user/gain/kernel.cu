// One block for each row.
#include <stdint.h>

__global__ void block_per_row(const float* x, const float* gain, float* y, int n) {
  const int64_t row = static_cast<int64_t>(blockIdx.x) * n;
  for (int i = threadIdx.x; i < n; i += blockDim.x) y[row + i] = x[row + i] * gain[i];
}
