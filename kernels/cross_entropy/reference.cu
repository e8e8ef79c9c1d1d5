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
  const double smoothing = RIDGEPOINT_LABEL_SMOOTHING, cap = RIDGEPOINT_SOFTCAP;
  const auto logit = [&](int column) {
    const double stored = static_cast<float>(p.row(row)[column]);
    return cap > 0 ? cap * tanh(stored / cap) : stored;
  };
  const auto sum_of = [&](auto term) {
    double sum = 0;
    for (int v = threadIdx.x; v < p.vocabulary; v += kThreads) sum += term(logit(v));
    return over_block(sum, [](double a, double b) { return a + b; });
  };
  double top = -FLT_MAX;
  for (int v = threadIdx.x; v < p.vocabulary; v += kThreads) top = fmax(top, logit(v));
  top = over_block(top, [](double a, double b) { return fmax(a, b); });
  const double sum = fmax(sum_of([&](double x) { return exp(x - top); }), 1.0);
  const double mean = smoothing > 0 ? sum_of([](double x) { return x; }) / p.vocabulary : 0;
  const double size = smoothing > 0 ? sum_of([](double x) { return fabs(x); }) / p.vocabulary : 0;

  const bool counts = target != p.ignore_index, writes = kGradient != Writes::none;
  const double dloss = counts && writes ? p.dlosses[row] : 0;
  for (int v = threadIdx.x; writes && v < p.vocabulary; v += kThreads) {
    const double x = logit(v), below = fmin(top - x, 1000.0), prob = exp(-below) / sum;
    const double wanted = (1 - smoothing) * (v == target) + smoothing / p.vocabulary;
    const double slope = cap > 0 ? 1 - x * x / cap / cap : 1;
    const double rounded = 1 + below + (cap > 0 ? fabs(x) + fabs(top) : 0);
    const int64_t at = static_cast<int64_t>(blockIdx.x) * p.vocabulary + v;
    gradients.value[at] = (prob - wanted) * slope * dloss;
    gradients.magnitude[at] = (prob * rounded + wanted + 0x1p-100) * fabs(dloss);
  }
  if (threadIdx.x == 0) {
    const bool is_in_range = target >= 0 && target < p.vocabulary;
    double loss = is_in_range ? log(sum) : INFINITY;
    if (is_in_range && smoothing < 1) loss += (1 - smoothing) * (top - logit(target));
    if (smoothing > 0) loss += smoothing * (top - mean);
    losses.value[blockIdx.x] = counts ? loss : 0;
    losses.magnitude[blockIdx.x] =
        counts ? loss + 1 + smoothing * size + (cap > 0 ? fabs(top) : 0) : 0;
  }
}
