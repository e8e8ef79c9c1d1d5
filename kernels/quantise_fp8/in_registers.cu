// A team of threads holds its group in registers while it finds the scale, so the matrix is read
// once, 16 bytes a load. Where the groups are few, a team is a cluster. A whole matrix may be too
// large for that: a first launch leaves each block's largest magnitude, and the second goes
// backwards, to find the matrix's end in L2.
// Limit: memory bandwidth; for a few rows, the launch.
#include <gemm_pipeline/schedule.cuh>
#include <ptx/dependent_launch.cuh>

#include "run.cuh"
#include "team.cuh"

using gemm_pipeline::Divisor;

struct Sizes {
  Divisor runs_across, groups_across;  // A group's, and the matrix's.
  Divisor team;                        // A power of two of a warp's lanes, or else whole blocks.
};

struct Place {
  uint32_t row, column;
  int room;  // The matrix's columns from there on.
};

// A group as runs, counted row by row. `Aligned` says that all rows of both matrices start at whole
// runs and hold only whole runs.
template <bool Aligned>
struct Group {
  const Problem& p;
  Divisor runs_across;
  int top, left;
  uint32_t count;

  __device__ Group(const Problem& p, Divisor runs_across, int64_t top, int64_t left)
      : p(p), runs_across(runs_across), top(top), left(left), count(0) {
    if (top >= p.rows || left >= p.columns) return;
    count = min(p.group_rows, p.rows - this->top) * runs_across.value;
  }

  __device__ Place place(uint32_t i) const {
    const uint32_t row = runs_across.divide(i), column = left + 8 * (i - row * runs_across.value);
    return {top + row, column, i < count ? static_cast<int>(p.columns - column) : 0};
  }

  __device__ Run load(uint32_t i) const {
    Run run{};
    const auto [row, column, room] = place(i);
    const Wide* const from = p.wide + static_cast<int64_t>(row) * p.pitch + column;
    if (Aligned && room > 0) run = *reinterpret_cast<const Run*>(from);
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      if (!Aligned && j < room) run.set(j, from + j);
    }
    return run;
  }

  __device__ void store(uint32_t i, const Run& run, Scale scale) const {
    const auto [row, column, room] = place(i);
    if (room <= 0) return;
    const uint2 bits = run.divided_by(scale);
    auto* const to =
        reinterpret_cast<uint8_t*>(p.values) + static_cast<int64_t>(row) * p.columns + column;
    if (Aligned) *reinterpret_cast<uint2*>(to) = bits;
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      if (!Aligned && j < room) to[j] = (j < 4 ? bits.x : bits.y) >> j % 4 * 8;
    }
  }
};

// One thread's runs, `step` apart. It holds `Held` from `first` on, and reads any others again.
template <bool Aligned, int Held = 4>
struct Share {
  Group<Aligned> all;
  uint32_t first, step;
  Run held[Held];

  __device__ uint32_t stride() const { return Held * step; }

  __device__ void load() {
#pragma unroll
    for (int j = 0; j < Held; ++j) held[j] = all.load(first + j * step);
  }

  // Reads on to the last runs, and holds those.
  __device__ uint32_t largest() {
    for (uint32_t found = 0;; first += stride()) {
      load();
#pragma unroll
      for (const Run& run : held) found = max(found, run.largest());
      if (first + stride() >= all.count) return found;
    }
  }

  // Stores the runs that it holds, and then all before them.
  __device__ void store(Scale scale) {
    for (;; first -= stride(), load()) {
#pragma unroll
      for (int j = 0; j < Held; ++j) all.store(first + j * step, held[j], scale);
      if (first < step) return;
    }
  }
};

template <bool Aligned, int Held, typename Team>
__device__ inline void by_group(const Problem& p, const Sizes& sizes) {
  const Team team(sizes.team);
  const int64_t row = sizes.groups_across.divide(team.index), column = team.index - row * p.across;
  Share<Aligned, Held> mine{
      {p, sizes.runs_across, row * p.group_rows, column * p.group_columns}, team.member, team.size};
  ptx::wait_for_previous_kernel();
  ptx::release_next_kernel();
  const Scale scale(team.largest(mine.largest()), p.input_scale);
  if (team.member == 0 && row < p.down) *p.scale_of(row, column) = scale.value;
  mine.store(scale);
}

template <bool Aligned>
__device__ inline Share<Aligned> share_of_all(const Problem& p, const Sizes& sizes) {
  ptx::wait_for_previous_kernel();
  ptx::release_next_kernel();
  return {
      {p, sizes.runs_across, 0, 0}, blockIdx.x * blockDim.x + threadIdx.x, gridDim.x * blockDim.x};
}

template <bool Aligned>
__device__ inline void largest_of(const Problem& p, const Sizes& sizes, uint32_t* block_maxima) {
  const uint32_t largest = over_block(share_of_all<Aligned>(p, sizes).largest());
  if (threadIdx.x == 0) block_maxima[blockIdx.x] = largest;
}

template <bool Aligned>
__device__ inline void narrow_all(const Problem& p, const Sizes& sizes,
                                  const uint32_t* block_maxima) {
  Share<Aligned> mine = share_of_all<Aligned>(p, sizes);
  mine.first += (mine.all.count - 1) / mine.stride() * mine.stride();
  mine.load();
  uint32_t largest = 0;
  for (int i = threadIdx.x; i < gridDim.x; i += blockDim.x) largest = max(largest, block_maxima[i]);
  const Scale scale(over_block(largest), p.input_scale);
  if (blockIdx.x == 0 && threadIdx.x == 0) *p.scales = scale.value;
  mine.store(scale);
}

#define KERNEL(NAME, BLOCKS, ...)                           \
  extern "C" __global__ void __launch_bounds__(512, BLOCKS) \
      NAME(const __grid_constant__ Problem p, const __grid_constant__ Sizes sizes, ##__VA_ARGS__)

#define DEFINE_KERNELS(NAME, ALIGNED)                                       \
  KERNEL(by_group_##NAME, ALIGNED && sizeof(Wide) == 2 ? 3 : 2) {           \
    by_group<ALIGNED, 4, InBlock>(p, sizes);                                \
  }                                                                         \
  KERNEL(by_cluster_##NAME, 2) { by_group<ALIGNED, 4, Cluster>(p, sizes); } \
  KERNEL(largest_of_##NAME, 2, uint32_t* block_maxima) {                    \
    largest_of<ALIGNED>(p, sizes, block_maxima);                            \
  }                                                                         \
  KERNEL(narrow_all_##NAME, 2, const uint32_t* block_maxima) {              \
    narrow_all<ALIGNED>(p, sizes, block_maxima);                            \
  }

DEFINE_KERNELS(aligned, true)
DEFINE_KERNELS(ragged, false)
// A run for each thread. So short a launch takes longer by every instruction that it fetches.
KERNEL(by_group_thin, 2) { by_group<true, 1, InBlock>(p, sizes); }
KERNEL(by_cluster_thin, 2) { by_group<true, 1, Cluster>(p, sizes); }
