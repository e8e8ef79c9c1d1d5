// The FP64 reference for shapes too large for NumPy: a thread for each element of `rows` rows. The
// warps of a block take the same 32 columns, so that they share the weights in L1.
#include <math.h>

#include "problem.cuh"

extern "C" __global__ void reference(const Problem p, int64_t first_row, int rows, double* value,
                                     double* magnitude) {
  const int strips = (p.n - 1) / 32 + 1;
  const int row = blockIdx.x / strips * blockDim.y + threadIdx.y;
  const int column = blockIdx.x % strips * 32 + threadIdx.x;
  if (row >= rows || column >= p.n) return;
  double sum = p.bias_of(column), size = fabs(sum);
  p.for_each_term(first_row + row, column, [&](double x, double w) {
    sum += x * w;
    size += fabs(x * w);
  });
  value[static_cast<int64_t>(row) * p.n + column] = sum;
  magnitude[static_cast<int64_t>(row) * p.n + column] = size;
}
