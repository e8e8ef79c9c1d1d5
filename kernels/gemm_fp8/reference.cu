// The FP64 reference for shapes too large for NumPy: a block for each 128 columns of a row of y,
// and a warp for each sum. Beside each value it gives the magnitude that scales the error bound.
#include "problem.cuh"

using activations::Bounded;

constexpr double kLargestE4m3 = 448;
constexpr int kSums = activations::kSums<Problem::kActivation>;

// A whole warp calls this.
__device__ inline Bounded sum_of(const Problem& p, int row, int column) {
  double sum = 0, size = 0;
  for (int k = threadIdx.x % 32; k < p.k; k += 32) {
    // Two FP8 significands multiply exactly in FP32.
    const double product =
        static_cast<float>(p.x_row(row)[k]) * static_cast<float>(p.w_row(column)[k]);
    const double term = product * p.x_inner_scale(row, k) * p.w_inner_scale(column, k);
    sum += term;
    size += fabs(term);
  }
  for (int distance = 16; distance > 0; distance /= 2) {
    sum += __shfl_xor_sync(~0u, sum, distance);
    size += __shfl_xor_sync(~0u, size, distance);
  }
  const double scale = p.outer_scale<double>(row, column), offset = p.offset<double>(column);
  return {sum * scale + offset, size * fabs(scale) + fabs(offset)};
}

__device__ inline Bounded element_of(const Problem& p, int row, int column) {
  const Bounded found = activations::reference<Problem::kActivation>(
      [&](int i) { return sum_of(p, row, kSums * column + i); });
  const double residual = RIDGEPOINT_HAS_RESIDUAL ? p.residual_of(row, column) : 0;
  const double scale = p.last_scale(), y = (found.value + residual) * scale;
  return {Problem::kHasScale ? fmax(-kLargestE4m3, fmin(kLargestE4m3, y)) : y,
          (found.magnitude + fabs(residual)) * fabs(scale)};
}

// Where it finds y's scales, it does all rows at once, and those that pad the scales too.
extern "C" __global__ void reference(const Problem p, int first_row, double* value,
                                     double* magnitude, double* scales, double* scale_magnitudes) {
  __shared__ Bounded group[kScaleBlock];
  const int n = p.n / kSums, groups = (n - 1) / kScaleBlock + 1;
  const int64_t row = blockIdx.x / groups, left = blockIdx.x % groups * kScaleBlock;
  const int count = first_row + row < p.m ? min(kScaleBlock, n - static_cast<int>(left)) : 0;
  for (int i = threadIdx.x / 32; i < count; i += blockDim.x / 32) {
    const Bounded found = element_of(p, first_row + row, left + i);
    if (threadIdx.x % 32 == 0) group[i] = found;
  }
  __syncthreads();
  Bounded scale{1, 0};
  if (Problem::kFindsScales) {
    Bounded largest{};
    for (int i = 0; i < count; ++i) {
      largest = {fmax(largest.value, fabs(group[i].value)),
                 fmax(largest.magnitude, group[i].magnitude)};
    }
    scale = {largest.value ? largest.value / kLargestE4m3 : 1, largest.magnitude / kLargestE4m3};
    const int64_t at = left / kScaleBlock * (gridDim.x / groups) + row;
    if (threadIdx.x == 0) scales[at] = scale.value, scale_magnitudes[at] = scale.magnitude;
  }
  if (const int i = threadIdx.x; i < count) {
    const double y = group[i].value / scale.value;
    value[row * n + left + i] = y;
    magnitude[row * n + left + i] = (group[i].magnitude + fabs(y) * scale.magnitude) / scale.value;
  }
}
