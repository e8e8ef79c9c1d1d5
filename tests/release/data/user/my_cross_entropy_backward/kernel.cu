// One thread for each element.
// Limit: a thread has only 8 bytes in flight, too few to cover memory's latency; and with small
// blocks, the rate at which the card starts them.
#include "problem.cuh"

extern "C" __global__ void thread_per_element(const Problem p) {
  const int64_t i = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < p.count) p.update(i);
}
