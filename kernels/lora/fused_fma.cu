// One launch in true FP32, for problems so small that launches are most of their time. A block
// takes a few rows of x through 32 columns of W and all of A, and applies B itself. Its warps split
// k, so that all loads start at once and the block waits for memory only once.
// Limit: the launch and that one wait. At large sizes, L2: each block reads all of A.
#include <ptx/dependent_launch.cuh>
#include <ptx/shared.cuh>

#include "problem.cuh"

constexpr int kMostWarps = 16;
constexpr int kRun = 32;  // The elements along K that a lane holds at a time.

// Loads kRun elements of one column, with zeros beyond the factor's edges.
__device__ inline void load_run(Factor factor, int first, int column, float (&run)[kRun]) {
  constexpr int kPiece = 16 / sizeof(Value);
  struct alignas(16) Piece {
    Value values[kPiece];
  };
  const Value* const start = factor.address(first, min(column, factor.width - 1));
  const int count = column < factor.width ? factor.depth - first : 0;
  if (kTransposed && factor.depth % kPiece == 0) {
#pragma unroll
    for (int i = 0; i < kRun; i += kPiece) {
      Piece piece{};
      if (i < count) piece = *reinterpret_cast<const Piece*>(start + i);
#pragma unroll
      for (int j = 0; j < kPiece; ++j) run[i + j] = static_cast<float>(piece.values[j]);
    }
  } else {
    // Stepping a pointer takes a third of the instructions that indexing does, and they add up.
    const Value* at = start;
#pragma unroll
    for (int i = 0; i < kRun; ++i, at += kTransposed ? 1 : factor.width) {
      run[i] = i < count ? static_cast<float>(__ldg(at)) : 0;
    }
  }
}

// threadIdx.x is the column, y the group of 32 columns (W's, then A's), and z the share of k.
template <int Rows>
__device__ inline void fused(const Problem& p) {
  const int lane = threadIdx.x, group = threadIdx.y, groups = blockDim.y, shares = blockDim.z;
  const int warp = threadIdx.z * groups + group, warps = groups * shares;
  const int tiles_n = (p.n + 31u) / 32, top = blockIdx.x / tiles_n * Rows;
  const int column = blockIdx.x % tiles_n * 32 + lane;
  // Each warp has Rows x 32 values: first its part of x, then its sums.
  auto* const warp_sums = reinterpret_cast<float (*)[Rows][32]>(ptx::dynamic_shared());
  auto* const b = reinterpret_cast<float (*)[32]>(warp_sums + warps);
  const auto b_at = [&](int r) { return r < p.rank && column < p.n ? p.b(r, column) : 0; };
  const float early_b[] = {b_at(warp), b_at(warp + warps)};

  const Factor factor{group ? p.a.values : p.w.values, p.k, group ? p.rank : p.n};
  float sums[Rows] = {};
  for (uint32_t first = threadIdx.z * kRun; first < p.k; first += shares * kRun) {
    float run[kRun], x[Rows];
    load_run(factor, first, group ? 32 * (group - 1) + lane : column, run);
    ptx::wait_for_previous_kernel();
#pragma unroll
    for (int m = 0; m < Rows; ++m)
      x[m] = m < p.m - top && first + lane < p.k ? p.x_at(top + m, first + lane) : 0;
#pragma unroll
    for (int m = 0; m < Rows; ++m) warp_sums[warp][m][lane] = x[m];
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kRun; i += 4) {
#pragma unroll
      for (int m = 0; m < Rows; ++m) {
        const float4 four = *reinterpret_cast<const float4*>(&warp_sums[warp][m][i]);
        sums[m] +=
            four.x * run[i] + four.y * run[i + 1] + four.z * run[i + 2] + four.w * run[i + 3];
      }
    }
    __syncwarp();
  }
  ptx::release_next_kernel();
#pragma unroll
  for (int m = 0; m < Rows; ++m) warp_sums[warp][m][lane] = sums[m];
#pragma unroll 1
  for (int i = 0, r = warp; r < 32 * (groups - 1); ++i, r += warps) {
    b[r][lane] = i == 0 ? early_b[0] : i == 1 ? early_b[1] : b_at(r);
  }
  __syncthreads();

  // A warp finishes a row. Lane r adds up that row's x A[r], and hands it round.
  for (int m = warp; m < min(Rows, p.m - top); m += warps) {
    const auto total = [&](int summed_group) {
      float sum = 0;
#pragma unroll
      for (int share = 0; share < kMostWarps / 2; ++share) {
        if (share < shares) sum += warp_sums[share * groups + summed_group][m][lane];
      }
      return sum;
    };
    float update[4] = {};
#pragma unroll 1
    for (int a_group = 1; a_group < groups; ++a_group) {
      const float xa = total(a_group);
#pragma unroll
      for (int r = 0; r < 32; ++r)
        update[r % 4] += __shfl_sync(~0u, xa, r) * b[32 * (a_group - 1) + r][lane];
    }
    const float sum = total(0) + p.alpha * ((update[0] + update[1]) + (update[2] + update[3]));
    if (column < p.n) p.store(top + m, column, sum);
  }
}

#define DEFINE_KERNEL(ROWS)                                        \
  extern "C" __global__ void __launch_bounds__(32 * kMostWarps, 1) \
      fused_fma_##ROWS(const __grid_constant__ Problem p) {        \
    fused<ROWS>(p);                                                \
  }

DEFINE_KERNEL(1)
DEFINE_KERNEL(2)
DEFINE_KERNEL(4)
DEFINE_KERNEL(16)
