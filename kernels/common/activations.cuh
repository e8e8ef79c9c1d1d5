// The activations that may follow a GEMM: in FP32 for kernels, and in FP64 for references.
#pragma once
#include <math.h>

namespace activations {

enum class Kind { none, gelu, swiglu };

// The weight rows that one column of the output takes. For SwiGLU, a gate row and the up row below.
template <Kind Which>
constexpr int kSums = Which == Kind::swiglu ? 2 : 1;

__device__ inline float times_sigmoid(float v, float of) { return __fdividef(v, 1 + __expf(-of)); }
__device__ inline double times_sigmoid(double v, double of) { return v / (1 + exp(-of)); }

template <typename Real>
__device__ inline Real silu(Real v) {
  return times_sigmoid(v, v);
}

// The tanh form, which cuBLASLt has too. As a sigmoid it does not cancel below zero.
template <typename Real>
__device__ inline Real gelu(Real v) {
  return times_sigmoid(v, v * (Real(1.5957691216057308) + Real(0.07135481627260025) * v * v));
}

// A reference's value, and the magnitude that scales its error bound.
struct Bounded {
  double value, magnitude;
};

// The reference of one element, whose i-th sum is sum_of(i). epilogue.py explains the magnitudes.
template <Kind Which, typename Sum>
__device__ inline Bounded reference(Sum sum_of) {
  const Bounded first = sum_of(0);
  if (Which == Kind::none) return first;
  if (Which == Kind::gelu) {
    const double value = gelu(first.value);
    return {value, 1.13 * first.magnitude + 2 * fabs(value)};
  }
  const Bounded up = sum_of(1);
  const double gate = silu(first.value), value = gate * up.value;
  const double moved = 1.13 * first.magnitude * (fabs(up.value) + up.magnitude / 1024);
  return {value, moved + fabs(gate) * up.magnitude + 2 * fabs(value)};
}

}  // namespace activations
