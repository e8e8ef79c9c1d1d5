// Kernels that each run into one limit of the card.
#include <stdint.h>

extern "C" __global__ void empty() {}

extern "C" __global__ void copy(const uint4* source, uint4* destination, int64_t count) {
  const int64_t i = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < count) destination[i] = source[i];
}

// Each thread does 2 * kChains * rounds FLOPs, in chains enough to hide the latency of one FMA.
extern "C" __global__ void multiply_add(const float* seeds, float* results, int rounds) {
  constexpr int kChains = 16;
  const int thread = blockIdx.x * blockDim.x + threadIdx.x;
  const float seed = seeds[thread];
  float chains[kChains];
  for (int i = 0; i < kChains; ++i) chains[i] = seed + i;
#pragma unroll 32
  for (int round = 0; round < rounds; ++round) {
    for (float& chain : chains) chain = fmaf(chain, -0.999f, seed);
  }
  float sum = 0;
  for (float chain : chains) sum += chain;
  results[thread] = sum;
}
