// Each row's loss, and the gradient times dloss, by default in place of the logits.
// README.md has the corner cases. No target is used as an index unless it is in range.
#pragma once
#include <stdint.h>

#include <formats.cuh>

#include "targets.cuh"

using Logit = DTYPE;

enum class Writes { in_place, separate, none };
constexpr Writes kGradient = Writes::RIDGEPOINT_GRADIENT;
constexpr float kSmoothing = RIDGEPOINT_LABEL_SMOOTHING, kSoftcap = RIDGEPOINT_SOFTCAP;

struct Problem {
  Logit* logits;
  const TargetIndex* targets;
  const float* dlosses;
  float* losses;
  int vocabulary, ignore_index;
  int pitch, dlogits_pitch;
  Logit*
      dlogits;  // If it is separate. Each of its rows is aligned to 16 bytes as that of logits is.

  __device__ Logit* row(int64_t number) const { return logits + number * pitch; }
  __device__ Logit* gradient_row(int64_t number) const {
    return kGradient == Writes::separate ? dlogits + number * dlogits_pitch : row(number);
  }
};
