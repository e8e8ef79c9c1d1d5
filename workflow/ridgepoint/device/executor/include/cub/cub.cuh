// The CPU executor's cub: the reductions of a warp and of a block, and the sums along a block.
#pragma once
#include <cuda/functional>
#include <cuda/std/functional>

namespace cub {

enum BlockReduceAlgorithm {
  BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY,
  BLOCK_REDUCE_RAKING,
  BLOCK_REDUCE_WARP_REDUCTIONS
};
enum BlockScanAlgorithm { BLOCK_SCAN_RAKING, BLOCK_SCAN_RAKING_MEMOIZE, BLOCK_SCAN_WARP_SCANS };

// As in cub, only the first thread gets the result of a reduction.
template <typename T, int Lanes = 32>
struct WarpReduce {
  static_assert(32 % Lanes == 0, "a logical warp that is no power of two");
  struct TempStorage {};
  WarpReduce(TempStorage&) {}

  template <typename Operator>
  T Reduce(T value, Operator combine, int valid = Lanes) {
    const int lane = executor::lane_index() % Lanes;
    const unsigned mask = ~0u >> (32 - Lanes) << (executor::lane_index() - lane);
    for (int by = 1; by < Lanes; by *= 2) {
      const T after = __shfl_down_sync(mask, value, by, Lanes);
      if (lane + by < min(valid, Lanes)) value = combine(value, after);
    }
    return value;
  }
  T Sum(T value, int valid = Lanes) { return Reduce(value, cuda::std::plus<T>(), valid); }
};

template <typename T, int X, BlockReduceAlgorithm = BLOCK_REDUCE_WARP_REDUCTIONS, int Y = 1,
          int Z = 1>
struct BlockReduce {
  static constexpr int kThreads = X * Y * Z;
  struct TempStorage {
    alignas(T) char warp_values[(kThreads + 31) / 32][sizeof(T)];
  };
  T* warp_values;
  BlockReduce(TempStorage& storage) : warp_values(reinterpret_cast<T*>(&storage)) {}

  template <typename Operator>
  T Reduce(T value, Operator combine, int valid = kThreads) {
    const int rank = executor::thread_rank();
    typename WarpReduce<T>::TempStorage none;
    valid = min(valid, kThreads);
    value = WarpReduce<T>(none).Reduce(value, combine, valid - rank / 32 * 32);
    if (rank % 32 == 0) warp_values[rank / 32] = value;
    __syncthreads();
    for (int warp = 1; rank == 0 && 32 * warp < valid; ++warp)
      value = combine(value, warp_values[warp]);
    return value;
  }
  T Sum(T value, int valid = kThreads) { return Reduce(value, cuda::std::plus<T>(), valid); }
};

template <typename T, int X, BlockScanAlgorithm = BLOCK_SCAN_RAKING, int Y = 1, int Z = 1>
struct BlockScan {
  static constexpr int kThreads = X * Y * Z, kWarps = (kThreads + 31) / 32;
  struct TempStorage {
    T warp_values[kWarps];
  };
  TempStorage& storage;
  BlockScan(TempStorage& storage) : storage(storage) {}

  void ExclusiveSum(T value, T& before, T& total) {
    const int rank = executor::thread_rank();
    T sum = value;
    for (int by = 1; by < 32; by *= 2) {
      const T earlier = __shfl_up_sync(~0u, sum, by);
      if (rank % 32 >= by) sum += earlier;
    }
    if (rank % 32 == 31 || rank == kThreads - 1) storage.warp_values[rank / 32] = sum;
    sum = __shfl_up_sync(~0u, sum, 1);
    __syncthreads();
    before = rank % 32 ? sum : T{}, total = T{};
    for (int warp = 0; warp < kWarps; ++warp) {
      if (warp == rank / 32) before += total;
      total += storage.warp_values[warp];
    }
  }
  void ExclusiveSum(T value, T& before) {
    T total;
    ExclusiveSum(value, before, total);
  }
  template <typename... Total>
  void InclusiveSum(T value, T& sum, Total&... total) {
    ExclusiveSum(value, sum, total...);
    sum += value;
  }
};

}  // namespace cub
