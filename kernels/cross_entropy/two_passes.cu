// The largest logit and the sum in one pass, and 16-byte accesses even where V is odd.
// Limit: the second pass finds its row in L2 only while all rows in flight fit there.
#include "streamed_row.cuh"

extern "C" __global__ void __launch_bounds__(1024) two_passes(const Problem p) {
  process_streamed_row(p, /*kept=*/0);
}
