// Tensor cores, and each key read once for its whole group of query heads. A sequence's tokens are
// split among a fixed number of warps, and a second launch merges their sums. It runs from sm_80
// on. Limit: the second launch, and the longest sequence, since the splits do not follow the
// lengths.
#include "workspace.cuh"

// The block's x counts the tiles of rows, of all key heads of all sequences.
__device__ inline RowTile tile_of_block(const Problem& p) {
  const int tiles = (p.queries * p.group.value - 1) / kTileRows + 1;
  const int key_heads = p.heads / p.group.value, head = blockIdx.x / tiles;
  return {head / key_heads, head % key_heads, static_cast<int>(blockIdx.x % tiles) * kTileRows};
}

// A block is one warp, with two stages.
template <int D, int Eights>
__device__ inline void add_a_split(const Problem& p, Records<D> records) {
  using U = Unit<D>;
  const RowTile tile = tile_of_block(p);
  const int length = p.length(tile.sequence), stride = gridDim.y * U::kTokens;
  uint8_t* const stages = ptx::dynamic_shared();
  const auto load = [&](int token, int stage) {
    U(p, tile.sequence, tile.key_head, token, length).copy_async(p, stages + stage * U::kBytes);
    ptx::commit_copies();
  };
  Softmax<D, Eights> softmax;
  softmax.start(p, tile, length, [](auto&, int) {});
  int token = (p.first_seen(p.end_seen(length, 0)) / U::kTokens + blockIdx.y) * U::kTokens;
  load(token, 0);
  for (int stage = 0; token < length; token += stride, stage ^= 1) {
    load(token + stride, stage ^ 1);
    ptx::wait_for_copies<1>();
    __syncwarp();
    softmax.add(p, stages + stage * U::kBytes, token);
    __syncwarp();
  }
  ptx::wait_for_copies<0>();
  __syncwarp();

  auto* const room = reinterpret_cast<float*>(stages);
  auto* const ends = reinterpret_cast<float2*>(stages + U::kBytes);
  softmax.set_aside(room, ends);
  __syncwarp();
  const int first = (blockIdx.x * gridDim.y + blockIdx.y) * kTileRows;
  for (int i = 4 * threadIdx.x; i < tile.rows(p) * D; i += 4 * 32) {
    records.store(first + i / D, i % D, softmax.partial(room, ends, i / D, i % D));
  }
}

template <int D>
__device__ inline void merge_splits(const Problem& p, Records<D> records, int splits) {
  const RowTile tile = tile_of_block(p);
  for (int i = 4 * threadIdx.x; i < tile.rows(p) * D; i += 4 * blockDim.x) {
    const int first = blockIdx.x * splits * kTileRows + i / D;
    const Partial all = records.merged({splits, first, first + kTileRows, kTileRows}, i % D);
    tile.store(p, i / D, i % D, all.result(p.value_scale()));
  }
}

#define DEFINE_KERNELS(D, EIGHTS)                                                                \
  extern "C" __global__ void split_##D##_##EIGHTS(const Problem p, uint4* records) {             \
    add_a_split<D, EIGHTS>(p, {records});                                                        \
  }                                                                                              \
  extern "C" __global__ void merge_##D##_##EIGHTS(const Problem p, uint4* records, int splits) { \
    merge_splits<D>(p, {records}, splits);                                                       \
  }
FOR_EACH_FORM(DEFINE_KERNELS)
