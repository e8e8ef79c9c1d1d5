// A team of threads holds its group in registers while it finds the scale, so the matrix is read
// once, 16 bytes a load. A whole matrix is too large for that: a first launch leaves each block's
// largest magnitude, and the second finds the matrix in L2.
// Limit: memory bandwidth; for a few rows, the launch.
#include <ptx/dependent_launch.cuh>

#include "problem.cuh"

constexpr int kHeld = 4;  // The runs that a thread keeps. It reads any further ones again.

// Eight neighbouring elements of a row. As words, they take half the registers that 16-bit ones
// would.
struct alignas(16) Run {
  static constexpr int kPerWord = 4 / sizeof(Wide);
  using Bits = std::conditional_t<kPerWord == 1, uint32_t, uint16_t>;
  uint32_t words[8 / kPerWord];

  __device__ float operator[](int i) const {
    const uint32_t word = words[i / kPerWord];
    if (std::is_same_v<Wide, fp16>) return __half2float(__ushort_as_half(word >> i % 2 * 16));
    return __uint_as_float(kPerWord == 1 ? word : i % 2 ? word & 0xFFFF0000 : word << 16);
  }

  // The element must still be zero.
  __device__ void set(int i, const Wide* from) {
    const uint32_t bits = *reinterpret_cast<const Bits*>(from);
    words[i / kPerWord] |= bits << i % kPerWord * 16;
  }

  __device__ uint32_t largest() const {
    uint32_t found = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) found = max(found, magnitude_bits((*this)[i]));
    return found;
  }

  __device__ uint2 divided_by(float scale) const {
    constexpr auto kType = std::is_same_v<Narrow, e4m3> ? __NV_E4M3 : __NV_E5M2;
    const auto pair = [&](int i) -> uint32_t {
      const float low = (*this)[i], high = (*this)[i + 1];
      return __nv_cvt_float2_to_fp8x2({low / scale, high / scale}, __NV_SATFINITE, kType);
    };
    return {pair(0) | pair(2) << 16, pair(4) | pair(6) << 16};
  }
};

// A rectangle of the matrix as runs, counted row by row. `Aligned` says that all rows of both
// matrices start at whole runs and hold only whole runs.
template <bool Aligned>
struct Rectangle {
  const Problem& p;
  int top, left;
  uint32_t runs_across, count;

  __device__ Rectangle(const Problem& p, int64_t top, int64_t left)
      : p(p), top(top), left(left), runs_across(0), count(0) {
    if (top >= p.rows || left >= p.columns) return;
    runs_across = (min(p.group_columns, p.columns - this->left) + 7u) / 8;
    count = min(p.group_rows, p.rows - this->top) * runs_across;
  }

  __device__ int2 place(uint32_t i) const {
    const uint32_t row = p.group_rows == 1 ? 0 : i / runs_across;
    return {static_cast<int>(left + 8 * (i - row * runs_across)), static_cast<int>(top + row)};
  }

  __device__ Run load(uint32_t i) const {
    Run run{};
    if (i >= count) return run;
    const int2 at = place(i);
    const Wide* const from = p.wide + static_cast<int64_t>(at.y) * p.pitch + at.x;
    if (Aligned) run = *reinterpret_cast<const Run*>(from);
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      if (!Aligned && j < p.columns - at.x) run.set(j, from + j);
    }
    return run;
  }

  __device__ void store(uint32_t i, const Run& run, float scale) const {
    if (i >= count) return;
    const int2 at = place(i);
    const uint2 bits = run.divided_by(scale);
    auto* const to =
        reinterpret_cast<uint8_t*>(p.values) + static_cast<int64_t>(at.y) * p.columns + at.x;
    if (Aligned) {
      *reinterpret_cast<uint2*>(to) = bits;
    } else {
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        if (j < p.columns - at.x) to[j] = (j < 4 ? bits.x : bits.y) >> j % 4 * 8;
      }
    }
  }
};

// One thread's runs: from `first` on, `step` apart.
template <bool Aligned>
struct Share {
  Rectangle<Aligned> all;
  uint32_t first, step;
  Run held[kHeld];

  __device__ void load(uint32_t from, Run (&runs)[kHeld]) const {
#pragma unroll
    for (int j = 0; j < kHeld; ++j) runs[j] = all.load(from + j * step);
  }

  // Calls visit(i, run) for each.
  template <typename Visit>
  __device__ void for_each_run(Visit visit) const {
#pragma unroll
    for (int j = 0; j < kHeld; ++j) visit(first + j * step, held[j]);
    for (uint32_t from = first + kHeld * step; from < all.count; from += kHeld * step) {
      Run runs[kHeld];
      load(from, runs);
#pragma unroll
      for (int j = 0; j < kHeld; ++j) visit(from + j * step, runs[j]);
    }
  }

  __device__ uint32_t largest() const {
    uint32_t found = 0;
    for_each_run([&](uint32_t, const Run& run) { found = max(found, run.largest()); });
    return found;
  }

  __device__ void store(float scale) const {
    for_each_run([&](uint32_t i, const Run& run) { all.store(i, run, scale); });
  }
};

// A team is a power of two of a warp's lanes, or else the whole block.
__device__ inline uint32_t over_team(uint32_t largest, int team) {
  __shared__ uint32_t of_warps[32];
  for (int by = min(team, 32) / 2; by > 0; by /= 2) {
    largest = max(largest, __shfl_xor_sync(~0u, largest, by));
  }
  if (team <= 32) return largest;
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = largest;
  __syncthreads();
  for (int warp = 0; warp < team / 32; ++warp) largest = max(largest, of_warps[warp]);
  return largest;
}

template <bool Aligned>
__device__ inline void by_group(const Problem& p, int team) {
  const uint32_t within = threadIdx.x / team, group = blockIdx.x * (blockDim.x / team) + within;
  const int64_t row = group / p.across, column = group % p.across;
  Share<Aligned> mine{{p, row * p.group_rows, column * p.group_columns},
                      threadIdx.x - within * team,
                      static_cast<uint32_t>(team)};
  ptx::wait_for_previous_kernel();
  ptx::release_next_kernel();
  mine.load(mine.first, mine.held);
  const float scale = scale_for(over_team(mine.largest(), team));
  if (mine.first == 0 && row < p.down) *p.scale_of(row, column) = scale;
  mine.store(scale);
}

template <bool Aligned, bool IsFirst>
__device__ inline void whole(const Problem& p, uint32_t* of_blocks) {
  Share<Aligned> mine{{p, 0, 0}, blockIdx.x * blockDim.x + threadIdx.x, gridDim.x * blockDim.x};
  ptx::wait_for_previous_kernel();
  ptx::release_next_kernel();
  mine.load(mine.first, mine.held);
  uint32_t largest = IsFirst ? mine.largest() : 0;
  for (int i = threadIdx.x; !IsFirst && i < gridDim.x; i += blockDim.x) {
    largest = max(largest, of_blocks[i]);
  }
  largest = over_team(largest, blockDim.x);
  if (IsFirst && threadIdx.x == 0) of_blocks[blockIdx.x] = largest;
  if (!IsFirst && mine.first == 0) *p.scales = scale_for(largest);
  if (!IsFirst) mine.store(scale_for(largest));
}

#define DEFINE_KERNELS(NAME, ALIGNED)                                             \
  extern "C" __global__ void __launch_bounds__(512, 2)                            \
      by_group_##NAME(const __grid_constant__ Problem p, int team) {              \
    by_group<ALIGNED>(p, team);                                                   \
  }                                                                               \
  extern "C" __global__ void __launch_bounds__(512, 2)                            \
      largest_of_##NAME(const __grid_constant__ Problem p, uint32_t* of_blocks) { \
    whole<ALIGNED, true>(p, of_blocks);                                           \
  }                                                                               \
  extern "C" __global__ void __launch_bounds__(512, 2)                            \
      narrow_all_##NAME(const __grid_constant__ Problem p, uint32_t* of_blocks) { \
    whole<ALIGNED, false>(p, of_blocks);                                          \
  }

DEFINE_KERNELS(aligned, true)
DEFINE_KERNELS(ragged, false)
