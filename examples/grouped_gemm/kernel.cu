// A warp for each element of y. Limit: no token shares its expert's weights but through L2.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_bf16.h>

namespace cg = cooperative_groups;

__global__ void grouped(const __nv_bfloat16* x, const __nv_bfloat16* w, const int* offsets,
                        __nv_bfloat16* y, size_t n, size_t k) {
  const auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  const int token = blockIdx.x, column = blockIdx.y * blockDim.y + threadIdx.y;
  if (column >= n) return;
  int expert = 0;
  while (offsets[expert + 1] <= token) ++expert;

  float sum = 0;
  for (size_t i = warp.thread_rank(); i < k; i += 32) {
    sum += float(x[token * k + i]) * float(w[(expert * n + column) * k + i]);
  }
  sum = cg::reduce(warp, sum, cg::plus<float>());
  if (warp.thread_rank() == 0) y[token * n + column] = sum;
}
