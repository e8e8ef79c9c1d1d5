// The FP64 reference for shapes too large for NumPy, for `count` elements from row `first_row` on.
#include "problem.cuh"

extern "C" __global__ void reference(const Problem p, int64_t first_row, int count, double* value,
                                     double* magnitude) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  const int64_t row = first_row + i / p.vocabulary, at = first_row * p.vocabulary + i;
  const double old = p.dlogits[at], prob = p.probs[at], dloss = p.dlosses[row];
  const double hot = i % p.vocabulary == p.targets[row];
  value[i] = old + (prob - hot) * dloss;
  magnitude[i] = fabs(old) + (fabs(prob) + hot) * fabs(dloss);
}
