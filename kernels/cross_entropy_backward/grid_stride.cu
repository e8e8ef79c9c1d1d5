// A grid that just fills the card, whose threads loop over the elements, so blocks start only once.
// Limit: still 8 bytes in flight a thread, and a 64-bit division between one load and the next.
#include "problem.cuh"

extern "C" __global__ void grid_stride(const Problem p) {
  const int64_t threads = static_cast<int64_t>(gridDim.x) * blockDim.x;
  for (int64_t i = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x; i < p.count;
       i += threads) {
    p.update(i);
  }
}
