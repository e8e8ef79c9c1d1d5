// The FP64 reference for shapes too large for NumPy. reference.py explains the bound. A block takes
// one row, and a warp one sum. The inner activations and the results are held a piece at a time.
#include "problem.cuh"

constexpr double kTolerance = 0x1p-8, kRounding = 0x1p-8 / 3, kDeviations = 5, kFp32 = 0x1p-40;
constexpr int kPiece = 1024;

struct Noisy {
  double value, variance;
};

// The input of the weights `next`.
__device__ inline Noisy rounded(const Weights& next, double value, double variance = 0) {
  if (kCalibration != Calibration::none) {
    value = copysign(fmin(fabs(value), 448.0 * *next.input_scale), value);
  }
  int exponent;
  const bool is_kept = fabs(fabs(frexp(value, &exponent)) - 0.75) > 0.25 - 0x1p-17;
  return {value, variance + (is_kept ? kFp32 : kRounding) * value * value};
}

__device__ inline double over_warp(double sum) {
  for (int by = 16; by > 0; by /= 2) sum += __shfl_xor_sync(~0u, sum, by);
  return sum;
}

__device__ inline Noisy inner_of(const Problem& p, int row, int64_t column, double root) {
  Noisy sums[2] = {};
  for (int k = threadIdx.x % 32; k < p.hidden; k += 32) {
    const Noisy normal = rounded(p.gate_up, p.x_at(row, k) / root * static_cast<float>(p.gain[k]));
    for (int i = 0; i < 2; ++i) {
      const double w = p.gate_up.at<double>(2 * column + i, k);
      sums[i].value += normal.value * w, sums[i].variance += normal.variance * w * w;
    }
  }
  const double gate = over_warp(sums[0].value), gate_variance = over_warp(sums[0].variance);
  const double up = over_warp(sums[1].value), up_variance = over_warp(sums[1].variance);
  const double share = activations::times_sigmoid(1.0, gate), silu = gate * share;
  const double slope = share * (1 + gate * (1 - share));
  const double silu_variance = (slope * slope + gate_variance / 4) * gate_variance;
  return rounded(p.down, silu * up,
                 silu_variance * (up * up + up_variance) + silu * silu * up_variance);
}

// Until the last piece, `value` holds down's sum so far, and `magnitude` its variance.
extern "C" __global__ void reference(const Problem p, int first_row, double* value,
                                     double* magnitude) {
  __shared__ Noisy inner[kPiece];
  const int row = first_row + blockIdx.x, lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32, warps = blockDim.x / 32;
  value += static_cast<int64_t>(blockIdx.x) * p.hidden;
  magnitude += static_cast<int64_t>(blockIdx.x) * p.hidden;
  double squares = 0;
  for (int k = lane; k < p.hidden; k += 32) squares += double{p.x_at(row, k)} * p.x_at(row, k);
  const double root = sqrt(over_warp(squares) / p.hidden + p.epsilon);

  for (int first = 0; first < p.intermediate; first += kPiece) {
    const int count = min(kPiece, p.intermediate - first);
    for (int i = warp; i < count; i += warps) {
      const Noisy found = inner_of(p, row, first + i, root);
      if (lane == 0) inner[i] = found;
    }
    __syncthreads();
    for (int column = warp; column < p.hidden; column += warps) {
      double sum = 0, variance = 0;
      for (int i = lane; i < count; i += 32) {
        const double w = p.down.at<double>(column, first + i);
        sum += inner[i].value * w, variance += inner[i].variance * w * w;
      }
      sum = over_warp(sum), variance = over_warp(variance);
      if (lane > 0) continue;
      value[column] = sum + (first ? value[column] : 0);
      magnitude[column] = variance + (first ? magnitude[column] : 0);
    }
    __syncthreads();
  }
  for (int column = threadIdx.x; column < p.hidden; column += blockDim.x) {
    magnitude[column] = fabs(value[column]) + kDeviations / kTolerance * sqrt(magnitude[column]);
    value[column] += p.residual(row, column);
  }
}
