// The FP64 reference for shapes too large for NumPy: a block for each row from `first_row` on.
// It follows operation.py's.
#include <float.h>
#include <math.h>

#include "problem.cuh"

constexpr int kThreads = 256;

template <typename Combine>
__device__ inline double over_block(double mine, Combine combine) {
  __shared__ double values[kThreads];
  __syncthreads();
  values[threadIdx.x] = mine;
  __syncthreads();
  double all = values[0];
  for (int i = 1; i < kThreads; ++i) all = combine(all, values[i]);
  return all;
}

struct Results {
  double *value, *magnitude;
};

extern "C" __global__ void reference(const Problem p, int64_t first_row, Results gradients,
                                     Results losses) {
  const int64_t row = first_row + blockIdx.x, target = p.targets[row];
  const auto logit = [&](int column) -> double { return static_cast<float>(p.row(row)[column]); };
  double top = -FLT_MAX, sum = 0;
  for (int v = threadIdx.x; v < p.vocabulary; v += kThreads) top = fmax(top, logit(v));
  top = over_block(top, [](double a, double b) { return fmax(a, b); });
  for (int v = threadIdx.x; v < p.vocabulary; v += kThreads) sum += exp(logit(v) - top);
  sum = over_block(sum, [](double a, double b) { return a + b; });

  const bool counts = target != p.ignore_index;
  const double dloss = counts ? p.dlosses[row] : 0;
  for (int v = threadIdx.x; v < p.vocabulary; v += kThreads) {
    const double below = fmin(top - logit(v), 1000.0), prob = exp(-below) / fmax(sum, 1.0);
    const int64_t at = static_cast<int64_t>(blockIdx.x) * p.vocabulary + v;
    gradients.value[at] = (prob - (v == target)) * dloss;
    gradients.magnitude[at] = (prob * (1 + below) + (v == target) + 0x1p-100) * fabs(dloss);
  }
  if (threadIdx.x == 0) {
    const double chosen = target >= 0 && target < p.vocabulary ? logit(target) : -INFINITY;
    const double loss = counts ? top - chosen + log(fmax(sum, 1.0)) : 0;
    losses.value[blockIdx.x] = loss;
    losses.magnitude[blockIdx.x] = loss + counts;
  }
}
