// dlogits[row, v] += (probs[row, v] - [v = targets[row]]) dlosses[row], as every variant receives
// it. A target is only ever compared, never used as an index, so any value is safe.
#pragma once
#include <stdint.h>

#include <cross_entropy/targets.cuh>

struct Problem {
  float* dlogits;
  const float* probs;
  const TargetIndex* targets;
  const float* dlosses;
  int64_t count;  // The number of elements.
  int vocabulary, dlogits_pitch, probs_pitch;

  __device__ float updated(float dlogit, float prob, int64_t row, int column) const {
    return dlogit + (prob - (column == targets[row])) * dlosses[row];
  }

  __device__ void update(int64_t i) const {
    const int64_t row = i / vocabulary;
    const int column = i - row * vocabulary;
    float& dlogit = dlogits[row * dlogits_pitch + column];
    dlogit = updated(dlogit, probs[row * probs_pitch + column], row, column);
  }
};
