// The FP64 reference for shapes too large for NumPy: a warp for each element of `rows` rows.
#include "problem.cuh"

extern "C" __global__ void reference(const Problem p, int first_row, int rows, double* value,
                                     double* magnitude) {
  constexpr int kSums = activations::kSums<Problem::kActivation>;
  const int64_t element = static_cast<int64_t>(blockIdx.x) * (blockDim.x / 32) + threadIdx.x / 32;
  const int n = p.w.n / kSums;
  if (element >= static_cast<int64_t>(rows) * n) return;
  const int row = first_row + element / n, column = element % n;

  const auto found = activations::reference<Problem::kActivation>([&](int i) {
    double sum = 0, size = 0;
    for (int k = threadIdx.x % 32; k < p.w.k; k += 32) {
      const double x = static_cast<float>(p.x_row(row)[k]);
      const double term = x * p.weight(kSums * column + i, k);
      sum += term, size += fabs(term);
    }
    for (int by = 16; by > 0; by /= 2) {
      sum += __shfl_xor_sync(~0u, sum, by), size += __shfl_xor_sync(~0u, size, by);
    }
    const double bias = p.bias_of(kSums * column + i);
    return activations::Bounded{sum + bias, size + fabs(bias)};
  });
  if (threadIdx.x % 32 > 0) return;
  value[element] = found.value + p.residual_of(row, column);
  magnitude[element] = found.magnitude + fabs(p.residual_of(row, column));
}
