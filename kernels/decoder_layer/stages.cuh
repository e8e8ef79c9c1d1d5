// The layer as its definition reads, with a launch for each stage and a warp for each result. The
// plain variant runs it on floats, and the reference on numbers that carry their noise. Either
// first defines Number, with its arithmetic, Real, and the functions that are used below.
#pragma once
#include <common/scaled_weights.cuh>

#include "new_token.cuh"

enum class Format { fp8, w4 };
constexpr Format kFormat = Format::RIDGEPOINT_FORMAT;

// stages.py mirrors this. Row i of the projection is row `first + step * i` of its arrays.
struct Projection {
  ScaledWeights fp8;
  const uint8_t *nibbles, *zeros;
  const std::conditional_t<RIDGEPOINT_FP16_SCALES, fp16, Value>* group_scales;
  const Value* bias;
  int rows, first, step;

  __device__ Real at(int64_t row, int column) const {
    row = first + step * row;
    if (kFormat == Format::fp8) return fp8.at<Real>(row, column);
    const int64_t group = row * ((fp8.k - 1) / RIDGEPOINT_GROUP + 1) + column / RIDGEPOINT_GROUP;
    const int bits = nibbles[(row * fp8.k + column) / 2] >> column % 2 * 4 & 15;
    return (bits - (zeros ? zeros[group] & 15 : 8)) * Real{float{group_scales[group]}};
  }

  __device__ Number times(const Number* x, int row) const {
    Number sum{};
    for (int i = threadIdx.x; i < fp8.k; i += 32) sum = sum + as_operand(x[i]) * Number{at(row, i)};
    return rounded(warp_sum(sum) + Number{bias ? float{bias[row]} : 0});
  }
};

__device__ inline Number norm_factor(const Number* x, int columns, float epsilon) {
  Number sum{};
  for (int i = threadIdx.x; i < columns; i += 32) sum = sum + x[i] * x[i];
  return Number{1 / sqrt(value_of(warp_sum(sum)) / columns + epsilon)};
}

// The grid's y counts the rows of x in every kernel.
__device__ inline int64_t start_of_row(int columns) {
  return static_cast<int64_t>(blockIdx.y) * columns;
}

extern "C" __global__ void widen(const Value* x, Number* to, int columns) {
  for (int i = threadIdx.x; i < columns; i += 32)
    to[start_of_row(columns) + i] = Number{float{x[start_of_row(columns) + i]}};
}

extern "C" __global__ void normalise(const Number* x, const Value* gain, Number* to, int columns,
                                     float epsilon) {
  x += start_of_row(columns), to += start_of_row(columns);
  const Number factor = norm_factor(x, columns, epsilon);
  for (int i = threadIdx.x; i < columns; i += 32) to[i] = x[i] * factor * Number{float{gain[i]}};
}

extern "C" __global__ void project(const Projection w, const Number* x, Number* to) {
  const Number sum = w.times(x + start_of_row(w.fp8.k), blockIdx.x);
  if (threadIdx.x == 0) to[start_of_row(w.rows) + blockIdx.x] = sum;
}

extern "C" __global__ void project_and_add(const Projection w, const Number* x, Number* to) {
  const Number sum = w.times(x + start_of_row(w.fp8.k), blockIdx.x);
  Number& residual = to[start_of_row(w.rows) + blockIdx.x];
  if (threadIdx.x == 0) residual = rounded(residual + sum);
}

extern "C" __global__ void gate_and_up(const Projection gate, const Projection up, const Number* x,
                                       Number* to) {
  x += start_of_row(up.fp8.k);
  const Number product = silu(gate.times(x, blockIdx.x)) * up.times(x, blockIdx.x);
  if (threadIdx.x == 0) to[start_of_row(up.rows) + blockIdx.x] = product;
}

// One head, in place. `gain` may be null.
extern "C" __global__ void turn(const Problem p, const float* rope, const Value* gain,
                                Number* heads, float epsilon) {
  Number* const head = heads + (start_of_row(gridDim.x) + blockIdx.x) * p.head_size;
  const Number factor = norm_factor(head, p.head_size, epsilon);
  const int half = p.head_size / 2;
  rope += static_cast<int64_t>(NewToken(p, blockIdx.y).position) * p.head_size;
  const auto normal = [&](int i) {
    return gain ? head[i] * factor * Number{float{gain[i]}} : head[i];
  };
  for (int i = threadIdx.x; i < half; i += 32) {
    const Number first = normal(i), second = normal(half + i);
    head[i] = rounded(first * Number{rope[i]} + second * Number{-rope[half + i]});
    head[half + i] = rounded(second * Number{rope[i]} + first * Number{rope[half + i]});
  }
}

// Calls store(offset in the cache, value as cached) for one head of a new token.
template <typename Store>
__device__ inline void write_head(const Problem& p, const Number* heads, const float* scale,
                                  Store store) {
  const Slot slot = NewToken(p, blockIdx.y).slot;
  heads += (start_of_row(gridDim.x) + blockIdx.x) * p.head_size;
  for (int i = threadIdx.x; slot.page >= 0 && i < p.head_size; i += 32) {
    store(p.offset_of(slot, blockIdx.x) + i, heads[i] * Number{1 / Real{scale ? *scale : 1}});
  }
}

// One query head. It takes the new tokens from `k` and `v`, and the others from the cache.
extern "C" __global__ void attend(const Problem p, const Number* q, const Number* k,
                                  const Number* v, Number* to) {
  const int row = blockIdx.y, sequence = row / p.queries, length = p.length(sequence);
  const int end = p.end_seen(length, row % p.queries), key_head = p.group.divide(blockIdx.x);
  const int64_t start = (start_of_row(p.heads) + blockIdx.x) * p.head_size;
  const auto element = [&](bool is_value, int token, int i) {
    const Slot slot = p.slot_of(sequence, token);
    const int64_t new_row = (sequence + 1) * p.queries - (length - token);
    if (slot.page < 0) return Number{};
    if (length - token <= p.queries && length == p.lengths[sequence]) {
      return as_cached(
          (is_value ? v : k)[(new_row * p.group.divide(p.heads) + key_head) * p.head_size + i]);
    }
    const Real cached = float{(is_value ? p.v : p.k)[p.offset_of(slot, key_head) + i]};
    return Number{cached * (is_value ? p.value_scale() : p.key_scale())};
  };
  const auto score = [&](int token) {
    Number sum{};
    for (int i = threadIdx.x; i < p.head_size; i += 32)
      sum = sum + q[start + i] * element(false, token, i);
    return warp_sum(sum) * Number{p.scale};
  };
  Real largest = -INFINITY;
  for (int token = p.first_seen(end); token < end; ++token)
    largest = fmax(largest, value_of(score(token)));
  Number total{}, sums[256 / 32] = {};
  for (int token = p.first_seen(end); token < end; ++token) {
    const Number weight = rounded(exponential(score(token) + Number{-largest}));
    total = total + weight;
    for (int i = threadIdx.x; i < p.head_size; i += 32)
      sums[i / 32] = sums[i / 32] + weight * element(true, token, i);
  }
  for (int i = threadIdx.x; i < p.head_size; i += 32)
    to[start + i] = end > 0 ? sums[i / 32] * inverse(total) : Number{};
}
