// A warp for each row of y goes through its tokens one at a time, with a running softmax.
// Limit: each query head reads the cache again, and each token waits for memory three times.
#include "row.cuh"

extern "C" __global__ void naive(const Problem p) {
  const Row row(p, blockIdx.x);
  float largest = -INFINITY, total = 0, sums[kMostPerLane] = {};
  for (int token = row.first; token < row.end; ++token) {
    const Slot slot = p.slot_of(row.sequence, token);
    const float score = row.score<float>(slot), raised = fmaxf(largest, score);
    const float shrink = expf(largest - raised), weight = expf(score - raised);
    largest = raised, total = total * shrink + weight;
    for (int i = 0; i < kMostPerLane; ++i) {
      sums[i] = sums[i] * shrink + weight * row.element(p.v, slot, i);
    }
  }
  const float factor = total == 0 ? 0 : p.value_scale() / total;
  for (int i = 0; i < kMostPerLane && row.column(i) < p.head_size; ++i) {
    p.y_of(row.sequence, row.query, row.head)[row.column(i)] = static_cast<Value>(sums[i] * factor);
  }
}
