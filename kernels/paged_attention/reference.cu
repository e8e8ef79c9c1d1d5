// The FP64 reference for shapes too large for NumPy. reference.py explains the magnitude.
#include "row.cuh"

constexpr double kDeviations = 4, kSumShare = 1.0 / 32;

extern "C" __global__ void reference(const Problem p, int first_sequence, double* value,
                                     double* magnitude) {
  const Row row(p, static_cast<int64_t>(first_sequence) * p.queries * p.heads + blockIdx.x);
  double largest = -INFINITY, total = 0;
  double sums[kMostPerLane] = {}, sizes[kMostPerLane] = {}, squares[kMostPerLane] = {};
  for (int token = row.first; token < row.end; ++token) {
    largest = fmax(largest, row.score<double>(p.slot_of(row.sequence, token)));
  }
  for (int token = row.first; token < row.end; ++token) {
    const Slot slot = p.slot_of(row.sequence, token);
    const double weight = exp(row.score<double>(slot) - largest);
    total += weight;
    for (int i = 0; i < kMostPerLane; ++i) {
      const double term = weight * row.element(p.v, slot, i);
      sums[i] += term, sizes[i] += fabs(term), squares[i] += term * term;
    }
  }
  const double factor = total == 0 ? 0 : p.value_scale() / total;
  for (int i = 0; i < kMostPerLane && row.column(i) < p.head_size; ++i) {
    const int64_t at = static_cast<int64_t>(blockIdx.x) * p.head_size + row.column(i);
    const double rounding = fmin(sizes[i], kDeviations * sqrt(squares[i]));
    value[at] = sums[i] * factor;
    magnitude[at] = (rounding + kSumShare * sizes[i]) * fabs(factor);
  }
}
