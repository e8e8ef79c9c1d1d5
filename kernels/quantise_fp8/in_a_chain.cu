// Block scales for x between two GEMMs, with or without an RMSNorm first. Where it may, it
// releases the next kernel before it waits for the previous one, so that GEMM's weights load all
// through this launch.
// Limit: one wait for L2. Each block of a row adds up all its squares, so that none waits for
// another.
#include <common/calibration.cuh>
#include <common/fp8_group.cuh>
#include <common/prefetch.cuh>
#include <formats.cuh>
#include <ptx/dependent_launch.cuh>

using Wide = DTYPE;

constexpr int kThreads = 256, kGroups = kThreads / Fp8Group::kLanes;

// in_a_chain.py mirrors this. `columns` and `pitch` are multiples of 4.
struct Rows {
  const Wide *wide, *gain;
  const float* input_scale;
  e4m3* values;
  float* scales;  // [group][row], with the rows padded to the width of the grid.
  int rows, columns, pitch;
  float epsilon;
  int early_gain;   // The gain may be read while the previous kernel is still running.
  int guards_next;  // The next kernel may start only once the previous one has ended.
  Prefetch prefetch;
};

struct alignas(4 * sizeof(Wide)) Quad {
  Wide x, y, z, w;

  __device__ static Quad at(const Wide* from) { return *reinterpret_cast<const Quad*>(from); }
  __device__ float squares() const {
    const float4 v{x, y, z, w};
    return v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w;
  }
};

// One over the root of a row's mean square. The whole block calls this, with the `sum` of the
// squares that it holds.
__device__ inline float norm_factor(float sum, const Wide* row, int columns, float epsilon) {
  __shared__ float warp_sums[kThreads / 32];
  constexpr int kHeld = kGroups * Fp8Group::kSize;
  const int first_held = blockIdx.y * kHeld, others = columns - min(kHeld, columns - first_held);
#pragma unroll 4
  for (int i = 4 * threadIdx.x; i < others; i += 4 * kThreads) {
    sum += Quad::at(row + (i < first_held ? i : i + kHeld)).squares();
  }
  for (int by = 16; by > 0; by /= 2) sum += __shfl_xor_sync(~0u, sum, by);
  if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = sum;
  __syncthreads();
  sum = 0;
  for (const float part : warp_sums) sum += part;
  return rsqrtf(sum / columns + epsilon);
}

// A block does kGroups groups of one row.
template <bool Norms>
__device__ inline void quantise_groups(const Rows& p) {
  const int64_t row = blockIdx.x, group = blockIdx.y * kGroups + threadIdx.x / Fp8Group::kLanes;
  const int left = group * Fp8Group::kSize, columns = row < p.rows ? p.columns - left : 0;
  const Wide* const wide = p.wide + (row < p.rows ? row : 0) * p.pitch;
  if (!p.guards_next) ptx::release_next_kernel();
  if (threadIdx.x == 0) p.prefetch.run();
  // Such a block is launched only to prefetch.
  if (blockIdx.y * kGroups * Fp8Group::kSize >= p.columns) return;
  const int mine = threadIdx.x % Fp8Group::kLanes * 4 * Fp8Group::kQuads;
  const auto column_of = [&](int i) { return min(left + Fp8Group::column_of(i), p.columns - 4); };
  if (Norms && !p.early_gain) {
    if (mine < columns) ptx::prefetch_l2(p.gain + left + mine);
    ptx::wait_for_previous_kernel();
  }

  // No branch may come between the loads, or each would wait for the one before.
  Quad values[Fp8Group::kQuads], gains[Fp8Group::kQuads] = {};
#pragma unroll
  for (int i = 0; Norms && i < Fp8Group::kQuads; ++i) {
    // The gain need only be aligned as its elements are.
    const Wide* const gain = p.gain + column_of(i);
    gains[i] = {gain[0], gain[1], gain[2], gain[3]};
  }
  ptx::wait_for_previous_kernel();
  if (p.guards_next) ptx::release_next_kernel();
#pragma unroll
  for (int i = 0; i < Fp8Group::kQuads; ++i) values[i] = Quad::at(wide + column_of(i));
  Fp8Group held{};
  float squares = 0;
#pragma unroll
  for (int i = 0; i < Fp8Group::kQuads; ++i) {
    const bool is_inside = Fp8Group::column_of(i) < columns;
    const Quad v = values[i], g = gains[i];
    const auto of = [&](float value, Wide gain) {
      return !is_inside ? 0 : Norms ? value * float{gain} : value;
    };
    held.quads[i] = {of(v.x, g.x), of(v.y, g.y), of(v.z, g.z), of(v.w, g.w)};
    squares += is_inside ? v.squares() : 0;
  }
  const float largest = held.largest();
  float scale = Fp8Group::scale_for(largest);
  e4m3* const to = p.values + row * p.columns + left;
  // The norm's factor changes only the scale, so the values need not wait for it.
  if (kCalibration == Calibration::none) held.store(to, columns, scale);
  const float factor = Norms ? norm_factor(squares, wide, p.columns, p.epsilon) : 1;
  if (largest != 0) scale *= factor;
  if (kCalibration != Calibration::none) {
    scale = calibrated(scale, p.input_scale);
    held.store(to, columns, scale / factor);
  }
  if (left < p.columns && mine == 0) p.scales[group * gridDim.x + row] = scale;
}

extern "C" __global__ void __launch_bounds__(kThreads) quantise(const __grid_constant__ Rows p) {
  quantise_groups<false>(p);
}

extern "C" __global__ void __launch_bounds__(kThreads)
    norm_and_quantise(const __grid_constant__ Rows p) {
  quantise_groups<true>(p);
}
