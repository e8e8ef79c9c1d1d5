// The FP64 reference for shapes too large for NumPy: a thread for each element of `rows` rows. The
// warps of a block take the same 32 columns, so that they share the weights in L1.
#include <math.h>

#include "problem.cuh"

extern "C" __global__ void reference(const Problem p, int64_t first_row, int rows, double* value,
                                     double* magnitude) {
  constexpr int kSums = activations::kSums<Problem::kActivation>;
  const int n = p.n / kSums, strips = (n - 1) / 32 + 1;
  const int row = blockIdx.x / strips * blockDim.y + threadIdx.y;
  const int column = blockIdx.x % strips * 32 + threadIdx.x;
  if (row >= rows || column >= n) return;
  const auto found = activations::reference<Problem::kActivation>([&](int i) {
    double sum = p.bias_of(kSums * column + i), size = fabs(sum);
    p.for_each_term(first_row + row, kSums * column + i, [&](double x, double w) {
      sum += x * w;
      size += fabs(x * w);
    });
    return activations::Bounded{sum, size};
  });
  const double residual = RIDGEPOINT_HAS_RESIDUAL ? p.residual_of(first_row + row, column) : 0;
  value[static_cast<int64_t>(row) * n + column] = found.value + residual;
  magnitude[static_cast<int64_t>(row) * n + column] = found.magnitude + fabs(residual);
}
