// A launch for each stage, a thread for each element, and a scale for each row. It takes any shape.
// Limit: the 32 lanes of a warp read 32 different weight rows, and every launch waits for the last.
#include "problem.cuh"

// This thread's element of a matrix, or -1.
__device__ inline int64_t element_of(int64_t rows, int columns) {
  const int64_t i = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
  return i < rows * columns ? i : -1;
}

template <typename Value>
__device__ inline void quantise_row(Value value_of, const Weights& next, e4m3* to, float* scale) {
  const int count = next.k;
  float largest = 0;
  for (int k = 0; k < count; ++k) largest = fmaxf(largest, fabsf(value_of(k)));
  *scale = calibrated(largest / 448 == 0 ? 1 : largest / 448, next.input_scale);
  for (int k = 0; k < count; ++k) to[k] = static_cast<e4m3>(value_of(k) / *scale);
}

__device__ inline float product(const e4m3* x, float scale, const Weights& w, int64_t row) {
  float sum = 0;
  for (int k = 0; k < w.k; ++k) sum += static_cast<float>(x[k]) * w.at(row, k);
  return sum * scale;
}

extern "C" __global__ void norm_and_quantise(const Problem p, e4m3* normal, float* scales) {
  const int64_t row = element_of(p.m, 1);
  if (row < 0) return;
  float squares = 0;
  for (int k = 0; k < p.hidden; ++k) squares += p.x_at(row, k) * p.x_at(row, k);
  const float factor = rsqrtf(squares / p.hidden + p.epsilon);
  const auto value_of = [&](int k) { return p.x_at(row, k) * factor * float{p.gain[k]}; };
  quantise_row(value_of, p.gate_up, normal + row * p.hidden, scales + row);
}

extern "C" __global__ void gate_and_up(const Problem p, const e4m3* normal, const float* scales,
                                       float* wide) {
  const int64_t i = element_of(p.m, p.intermediate);
  if (i < 0) return;
  const int64_t row = i / p.intermediate, gate = i % p.intermediate * 2;
  const e4m3* const x = normal + row * p.hidden;
  wide[i] = activations::silu(product(x, scales[row], p.gate_up, gate)) *
            product(x, scales[row], p.gate_up, gate + 1);
}

extern "C" __global__ void quantise(const Problem p, const float* wide, e4m3* inner,
                                    float* scales) {
  const int64_t row = element_of(p.m, 1), first = row * p.intermediate;
  if (row < 0) return;
  quantise_row([&](int k) { return wide[first + k]; }, p.down, inner + first, scales + row);
}

extern "C" __global__ void down(const Problem p, const e4m3* inner, const float* scales) {
  const int64_t i = element_of(p.m, p.hidden), row = i / p.hidden, column = i % p.hidden;
  if (i < 0) return;
  const float sum = product(inner + row * p.intermediate, scales[row], p.down, column);
  p.y[i] = static_cast<bf16>(p.residual(row, column) + sum);
}
