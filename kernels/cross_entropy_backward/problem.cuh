// dlogits[row, v] += (probs[row, v] - [v = targets[row]]) dlosses[row], as every variant receives
// it. A target is only ever compared, never used as an index, so any value is safe.
#pragma once
#include <stdint.h>

struct Problem {
  float* dlogits;
  const float* probs;
  const int64_t* targets;
  const float* dlosses;
  int64_t count;  // Of elements.
  int vocabulary;

  __device__ float updated(float dlogit, float prob, int64_t row, int column) const {
    return dlogit + (prob - (column == targets[row])) * dlosses[row];
  }

  __device__ void update(int64_t i) const {
    dlogits[i] = updated(dlogits[i], probs[i], i / vocabulary, i % vocabulary);
  }
};
