// The CPU executor's cooperative groups: the grid, the block, and tiles of up to a warp.
#pragma once

namespace cooperative_groups {

struct thread_block {
  static void sync() { __syncthreads(); }
  static unsigned thread_rank() { return executor::thread_rank(); }
  static unsigned size() { return blockDim.x * blockDim.y * blockDim.z; }
  static unsigned num_threads() { return size(); }
  static dim3 group_index() { return blockIdx; }
  static dim3 thread_index() { return threadIdx; }
  static dim3 group_dim() { return blockDim; }
  static dim3 dim_threads() { return blockDim; }
};

struct grid_group {
  using Count = unsigned long long;
  static void sync() { executor::grid_barrier(); }
  static Count block_rank() {
    return (Count{blockIdx.z} * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  }
  static Count num_blocks() { return Count{gridDim.x} * gridDim.y * gridDim.z; }
  static Count thread_rank() {
    return block_rank() * thread_block::size() + executor::thread_rank();
  }
  static Count size() { return num_blocks() * thread_block::size(); }
  static Count num_threads() { return size(); }
  static dim3 block_index() { return blockIdx; }
};

template <unsigned Size>
struct Tile {
  static_assert(Size <= 32, "a tile of more than a warp");
  unsigned parent_rank, parent_size;

  static unsigned first_lane() { return executor::lane_index() / Size * Size; }
  static unsigned mask() { return ~0u >> (32 - Size) << first_lane(); }
  static void sync() { __syncwarp(mask()); }
  static unsigned thread_rank() { return executor::lane_index() % Size; }
  static constexpr unsigned size() { return Size; }
  static constexpr unsigned num_threads() { return Size; }
  unsigned meta_group_rank() const { return parent_rank / Size; }
  unsigned meta_group_size() const { return (parent_size + Size - 1) / Size; }
  static int any(int vote) { return __any_sync(mask(), vote); }
  static int all(int vote) { return __all_sync(mask(), vote); }
  static unsigned ballot(int vote) { return __ballot_sync(mask(), vote) >> first_lane(); }
#define EXECUTOR_TILE_SHUFFLE(NAME)                  \
  template <typename T>                              \
  static T NAME(T value, int by) {                   \
    return __##NAME##_sync(mask(), value, by, Size); \
  }
  EXECUTOR_TILE_SHUFFLE(shfl)
  EXECUTOR_TILE_SHUFFLE(shfl_up)
  EXECUTOR_TILE_SHUFFLE(shfl_down)
  EXECUTOR_TILE_SHUFFLE(shfl_xor)
};

template <unsigned Size, typename Parent = void>
using thread_block_tile = Tile<Size>;

inline thread_block this_thread_block() { return {}; }
inline grid_group this_grid() { return {}; }
template <unsigned Size, typename Parent>
Tile<Size> tiled_partition(const Parent& parent) {
  return {parent.thread_rank(), parent.size()};
}
template <typename Group>
void sync(const Group& group) {
  group.sync();
}

#define EXECUTOR_OPERATOR(NAME, RESULT)             \
  template <typename T>                             \
  struct NAME {                                     \
    T operator()(T a, T b) const { return RESULT; } \
  };
EXECUTOR_OPERATOR(plus, a + b)
EXECUTOR_OPERATOR(less, b < a ? b : a)
EXECUTOR_OPERATOR(greater, a < b ? b : a)
EXECUTOR_OPERATOR(bit_and, a& b)
EXECUTOR_OPERATOR(bit_or, a | b)
EXECUTOR_OPERATOR(bit_xor, a ^ b)

template <unsigned Size, typename T, typename Operator>
T reduce(const Tile<Size>& tile, T value, Operator combine) {
  for (unsigned by = Size / 2; by; by /= 2) value = combine(value, tile.shfl_xor(value, by));
  return value;
}

template <unsigned Size, typename T, typename Operator = plus<T>>
T inclusive_scan(const Tile<Size>& tile, T value, Operator combine = {}) {
  for (unsigned by = 1; by < Size; by *= 2) {
    const T before = tile.shfl_up(value, by);
    if (tile.thread_rank() >= by) value = combine(before, value);
  }
  return value;
}

template <unsigned Size, typename T, typename Operator = plus<T>>
T exclusive_scan(const Tile<Size>& tile, T value, Operator combine = {}) {
  const T before = tile.shfl_up(inclusive_scan(tile, value, combine), 1);
  return tile.thread_rank() ? before : T{};
}

}  // namespace cooperative_groups
