// Online softmax: the normaliser, gathered in one pass and in any order, and the gradient from it.
#pragma once
#include <float.h>
#include <math.h>

#include <ptx/math.cuh>

#include "problem.cuh"

// Subtracting first keeps the difference exact, however large the two are.
__device__ inline float exp_of_difference(float x, float top) {
  return ptx::exp2((x - top) * 1.44269504f);
}

constexpr float kOverSoftcap = 1 / (kSoftcap > 0 ? kSoftcap : 1);

// A logit as the softmax takes it. All that follows works on these.
__device__ inline float capped(float stored) {
  return kSoftcap > 0 ? kSoftcap * tanhf(stored * kOverSoftcap) : stored;
}

// The largest logit so far, and the sum of exp(logit - top). `top` stays finite, so that logits of
// minus infinity add zero. Label smoothing also needs the logits' total, which is kept divided by
// kMostColumns so that masks cannot overflow it.
struct Normaliser {
  static constexpr float kMostColumns = 0x1p31f;
  float top = -FLT_MAX, sum = 0, total = 0;

  __device__ void count(float logit) {
    if (kSmoothing > 0) total += logit * (1 / kMostColumns);
  }

  __device__ void raise_to(float higher) {
    sum *= exp_of_difference(top, higher);
    top = higher;
  }

  __device__ void add(Normaliser other) {
    raise_to(fmaxf(top, other.top));
    sum += other.sum * exp_of_difference(other.top, top);
    if (kSmoothing > 0) total += other.total;
  }

  __device__ void add(float logit) {
    raise_to(fmaxf(top, logit));
    sum += exp_of_difference(logit, top);
  }

  __device__ Normaliser over_warp() const {
    Normaliser all = *this;
    float highest = top;
    for (int by = 16; by > 0; by /= 2) highest = fmaxf(highest, __shfl_xor_sync(~0u, highest, by));
    all.raise_to(highest);
    for (int by = 16; by > 0; by /= 2) all.sum += __shfl_xor_sync(~0u, all.sum, by);
    for (int by = 16; kSmoothing > 0 && by > 0; by /= 2) {
      all.total += __shfl_xor_sync(~0u, all.total, by);
    }
    return all;
  }

  __device__ float4 as_part() const { return {top, sum, kSmoothing > 0 ? total : 0}; }

  // Combines `count` parts in shared memory, each (top, sum, total, _). A whole warp calls this.
  __device__ static Normaliser from_parts(const float4* parts, int count) {
    Normaliser mine;
    for (int i = threadIdx.x % 32; i < count; i += 32)
      mine.add({parts[i].x, parts[i].y, parts[i].z});
    return mine.over_warp();
  }

  // `parts` has room for one from each warp.
  __device__ Normaliser over_block(float4* parts) const {
    const Normaliser warp = over_warp();
    if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = warp.as_part();
    __syncthreads();
    return from_parts(parts, blockDim.x / 32);
  }
};

// One row's results, for a row that is not ignored.
struct Gradient {
  Normaliser all;
  float dloss, scale;
  float uniform, mean;  // Smoothing's share of dloss for each column, and the mean logit.
  int target;           // The target's column, or -1 if it is out of range.
  float* loss;

  // `leads` is true in exactly one thread of each row.
  __device__ Gradient(const Problem& p, int64_t row, Normaliser all, bool leads)
      : all(all),
        dloss(kGradient == Writes::none ? 0 : p.dlosses[row]),
        scale(all.sum == 0 ? 0 : dloss / all.sum),
        uniform(dloss * (kSmoothing / p.vocabulary)),
        mean(all.total * (Normaliser::kMostColumns / p.vocabulary)),
        loss(p.losses + row) {
    const int64_t given = p.targets[row];
    target = given >= 0 && given < p.vocabulary ? given : -1;
    if (leads && target < 0) *loss = INFINITY;
    if (kGradient == Writes::none && leads && target >= 0) write_loss(capped(p.row(row)[target]));
  }

  __device__ void write_loss(float logit) const {
    float below = all.top - logit;
    if (kSmoothing > 0) {
      below = (kSmoothing < 1 ? (1 - kSmoothing) * below : 0) + kSmoothing * (all.top - mean);
    }
    *loss = all.sum == 0 ? INFINITY : below + logf(all.sum);
  }

  // The gradient of a stored logit, where the targets' distribution has `share` beyond the uniform.
  __device__ float of(float logit, float share) const {
    float gradient = exp_of_difference(logit, all.top) * scale - share;
    if (kSmoothing > 0) gradient -= uniform;
    if (kSoftcap > 0) gradient *= 1 - (logit * kOverSoftcap) * (logit * kOverSoftcap);
    return gradient;
  }

  __device__ float away_from_target(float logit) const { return of(logit, 0); }

  // The thread that holds the target's logit writes the loss, so nobody has to read it again.
  __device__ float at_target(float logit) const {
    write_loss(logit);
    return of(logit, dloss * (1 - kSmoothing));
  }

  __device__ float at(int column, float logit) const {
    return column == target ? at_target(logit) : away_from_target(logit);
  }
};
