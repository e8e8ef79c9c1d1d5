// One launch, with TMA and a cut that the card works out from the lengths: see block.cuh.
// Limit: memory bandwidth; for a small cache, the waits for the lengths, the table and the merge.
#include "block.cuh"

#define DEFINE_KERNEL(D, EIGHTS)                                                           \
  extern "C" __global__ void __launch_bounds__(kMostThreads) single_launch_##D##_##EIGHTS( \
      const __grid_constant__ Problem p, const __grid_constant__ Config config,            \
      const __grid_constant__ Maps maps) {                                                 \
    Block<D, EIGHTS, NothingFused>{p, config, maps, {}}.run();                             \
  }
FOR_EACH_FORM(DEFINE_KERNEL)
