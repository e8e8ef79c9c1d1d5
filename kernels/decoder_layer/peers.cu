// What the peers need once, untimed.
#include <stdint.h>

#include <mlp_fp8/ones.cu>

// Puts a matrix below others, as an engine does with Q, K and V when it loads them.
extern "C" __global__ void copy_to(const uint4* from, int64_t count, uint4* to, int64_t start) {
  const int64_t i = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < count) to[start + i] = from[i];
}
