// Each row's loss, and in place of its logits the gradient times dloss. docs/cross_entropy.md has
// the corner cases. A target is only ever compared, never used as an index, so any value is safe.
#pragma once
#include <stdint.h>

#include <formats.cuh>

using Logit = DTYPE;

struct Problem {
  Logit* logits;
  const int64_t* targets;
  const float* dlosses;
  float* losses;
  int vocabulary, ignore_index;

  __device__ Logit* row(int64_t number) const { return logits + number * vocabulary; }
};
