// The GEMM pipeline for any layout and a batch. Each matrix of the batch has its own rows of tiles.
// Limit: the tensor cores for large M; memory bandwidth for small M, or a short K.
#include <gemm_pipeline/kernel.cuh>

using namespace gemm_pipeline;
using Value = DTYPE;

enum class Layout { nt, nn, tn, tt };
constexpr Layout kLayout = Layout::LAYOUT;
constexpr Major kOrderOfX = kLayout == Layout::nt || kLayout == Layout::nn ? kKMajor : kMnMajor;
constexpr Major kOrderOfW = kLayout == Layout::nt || kLayout == Layout::tt ? kKMajor : kMnMajor;

constexpr auto kActivation = activations::Kind::RIDGEPOINT_ACTIVATION;

struct Maps {
  ptx::TensorMap w, x, y;
};

// `m` counts the rows of one matrix.
struct BatchedOutput {
  static constexpr int kSums = activations::kSums<kActivation>;
  static constexpr bool kIsShuffled = false;
  Value* values;
  int m, n, pitch;
  Divisor tiles_of_a_matrix;  // Rows of tiles.

  __device__ Rows rows_of(int tile_m, int tile_rows) const {
    const int matrix = tiles_of_a_matrix.divide(tile_m);
    return {matrix, (tile_m - matrix * tiles_of_a_matrix.value) * tile_rows};
  }
};

struct Arguments {
  BatchedOutput y;
  const Value *bias, *residual;
  int residual_pitch;
};

__device__ inline BatchedOutput output_of(const Arguments& arguments) { return arguments.y; }

// The matrices of a K-major operand are one tall one. A tile may reach into the next, since no
// result of those rows is stored.
struct BatchedOperands : PlainOperands<Value, Maps> {
  static constexpr Major kWeightsOrder = kOrderOfW, kXOrder = kOrderOfX;
  const BatchedOutput& y;

  __device__ BatchedOperands(const Arguments& arguments, const Maps& maps)
      : PlainOperands(arguments, maps), y(arguments.y) {}

  __device__ Rows weights_top(int tile_m) const {
    const int matrix = y.tiles_of_a_matrix.divide(tile_m);
    return kWeightsOrder == kKMajor ? Rows{0, matrix * y.n} : Rows{matrix, 0};
  }
  __device__ Rows x_top(int tile_m, const KernelConfig& config) const {
    const Rows rows = y.rows_of(tile_m, config.tile_rows);
    return kXOrder == kKMajor ? Rows{0, rows.matrix * y.m + rows.first} : rows;
  }
};

struct OptionalEpilogue {
  const Arguments& arguments;

  __device__ explicit OptionalEpilogue(const Arguments& arguments) : arguments(arguments) {}

  template <typename T>
  __device__ void operator()(float (&acc)[T::kAccumulators], Positions<T> position) const {
    add_bias(acc, position, arguments.bias, arguments.y.n);
    activate<kActivation, T>(acc);
    add_residual(acc, position, arguments.residual, arguments.residual_pitch, arguments.y);
  }
};

template <typename T>
struct Gemm {
  using Tile = T;
  using Operands = BatchedOperands;
  using MainLoop = AccumulatingLoop<T, Value, Value, kOrderOfW, kOrderOfX>;
  using Epilogue = OptionalEpilogue;
};

extern "C" __global__ void pack_weights(const uint8_t* w, uint4* packed, int n, int row_bytes,
                                        int strip_rows, int64_t pitch) {
  pack_row_major(w, packed, n, row_bytes, strip_rows, pitch);
}
