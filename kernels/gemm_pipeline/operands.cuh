// The operands: where the producers find each stage of the weights and of x.
//
// An operation's Operands have the constructor and members of PlainOperands. They usually derive
// from it, and hide the members that differ.
#pragma once
#include <gemm_pipeline/config.cuh>
#include <gemm_pipeline/swizzle.cuh>
#include <ptx/bulk_copy.cuh>

namespace gemm_pipeline {

template <typename Element>
constexpr int kStepElements = kSwizzleBytes / sizeof(Element);

struct TmaSource {
  const ptx::TensorMap& map;
  int column;  // Along K.
};

// Where the weights of one tile start. `map` is null unless it replaces that of weights_at().
struct TileWeights {
  const uint8_t* packed;
  int packed_rows, first_row;
  const ptx::TensorMap* map = nullptr;
  const uint8_t* second_half = nullptr;  // With kHasHalves, the array that has the tile's rest.

  template <typename Operands>
  __device__ int64_t packed_offset(int step) const {
    return static_cast<int64_t>(step * packed_rows + first_row) * Operands::kRowBytes;
  }
  __device__ TmaSource or_else(TmaSource usual) const {
    return {map ? *map : usual.map, usual.column};
  }

  // Calls copy(offset in the stage, source, bytes) for each run of a step's packed `bytes`.
  template <typename Operands, typename Copy>
  __device__ void for_each_run(int step, int bytes, Copy copy) const {
    const int64_t offset = packed_offset<Operands>(step);
    copy(0, packed + offset, bytes >> Operands::kHasHalves);
    if (Operands::kHasHalves) copy(bytes / 2, second_half + offset, bytes / 2);
  }
};

// Loads `count` rows of a step, of `MostRows`. With `Shares`, it multicasts them to the blocks in
// `ranks`. A K-major operand is one box of a map with two dimensions; an MN-major one needs a map
// with three.
template <Major Order, bool Shares, int MostRows>
__device__ inline void load_rows(uint8_t* to, TmaSource from, Rows rows, int count, uint64_t* full,
                                 uint64_t policy, uint16_t ranks) {
  if constexpr (Order == kKMajor) {
    Shares ? ptx::multicast_box(to, from.map, from.column, rows.first, full, policy, ranks)
           : ptx::load_box(to, from.map, from.column, rows.first, full, policy);
  } else {
#pragma unroll
    for (int row = 0; row < MostRows; row += kBoxRows, to += kBoxRows * kSwizzleBytes) {
      if (row > 0 && row >= count) break;
      const ptx::Corner corner{rows.first + row, from.column, rows.matrix};
      Shares ? ptx::multicast_box(to, from.map, corner, full, policy, ranks)
             : ptx::load_box(to, from.map, corner, full, policy);
    }
  }
}

// Row-major weights and x, through the tensor maps `w` and `x`.
template <typename Weight, typename Maps>
struct PlainOperands {
  using Element = Weight;
  static constexpr Major kWeightsOrder = kKMajor, kXOrder = kKMajor;
  // A step's bytes in each row of packed weights, and its boxes of x with the bytes between them.
  static constexpr int kRowBytes = kSwizzleBytes, kXBoxes = 1, kXBoxBytes = 0;
  static constexpr bool kHasHalves = false;
  const Maps& maps;

  template <typename Arguments>
  __device__ PlainOperands(const Arguments&, const Maps& maps) : maps(maps) {}

  // Where the weights, and the rows of x, start for a row of tiles.
  __device__ Rows weights_top(int tile_m) const { return {0, 0}; }
  __device__ Rows x_top(int tile_m, const KernelConfig& config) const {
    return {0, tile_m * config.tile_rows};
  }

  // Weights that lie in several arrays hide this, and look the tile up.
  __device__ TileWeights locate(TileWeights in_one_array) const { return in_one_array; }

  __device__ TmaSource weights_at(int step, const KernelConfig&) const {
    return {maps.w, step * kStepElements<Element>};
  }
  __device__ TmaSource x_at(int box, const KernelConfig&) const {
    return {maps.x, box * kStepElements<Element>};
  }

  // Whatever else arrives with each stage of x, such as its scales, and completes on `full`.
  __device__ int extra_bytes() const { return 0; }
  __device__ void load_extra(const KernelConfig&, int stage, int row, int step,
                             uint64_t* full) const {}

  // Prefetches every tensor map that the first step uses.
  __device__ void prefetch_maps() const { ptx::prefetch_map(maps.x), ptx::prefetch_map(maps.w); }
};

}  // namespace gemm_pipeline
