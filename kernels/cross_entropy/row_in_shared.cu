// The first pass leaves the row in shared memory, so it is read once. It runs on sm_80.
// Limit: memory bandwidth, while two rows fit on a multiprocessor and one can load as the other
// stores. What does not fit is read again.
#include "streamed_row.cuh"

extern "C" __global__ void __launch_bounds__(1024) row_in_shared(const Problem p, int kept) {
  process_streamed_row(p, kept);
}
