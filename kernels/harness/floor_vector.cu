// A floor for any card: reads an operation's inputs and weights with 16-byte loads, writes zeros
// to its outputs, and computes nothing.
#include <ptx/dependent_launch.cuh>

#include "spans.cuh"

extern "C" __global__ void __launch_bounds__(1024)
    floor_vector(const __grid_constant__ Traffic traffic, int evict_first) {
  const Team team{static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x,
                  static_cast<int64_t>(gridDim.x) * blockDim.x};
  ptx::wait_for_previous_kernel();
  ptx::release_next_kernel();
  uint32_t mix = move_variables(traffic, team);
#pragma unroll 1
  for (int i = 0; i < kSpans && traffic.constants[i].bytes; ++i) {
    mix ^= read_span(traffic.constants[i], team, ptx::l2_policy(evict_first));
  }
  keep(traffic, mix);
}
