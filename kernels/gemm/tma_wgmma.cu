// The GEMM pipeline with nothing added, for the layout nt. A batch is one tall x, whose tiles each
// find their own weights.
// Limit: the tensor cores for large M; memory bandwidth for small M, or a short K.
#include <gemm_pipeline/kernel.cuh>

using namespace gemm_pipeline;
using Value = DTYPE;

struct Maps {
  ptx::TensorMap w, x;
};

struct Arguments {
  Output<Value> y;           // Its rows are those of all batches.
  Divisor tiles_of_a_batch;  // Rows of tiles.
};

__device__ inline Output<Value> output_of(const Arguments& arguments) { return arguments.y; }

struct BatchedOperands : PlainOperands<Value, Maps> {
  const Arguments& arguments;

  __device__ BatchedOperands(const Arguments& arguments, const Maps& maps)
      : PlainOperands(arguments, maps), arguments(arguments) {}

  __device__ int weights_top(int tile_m) const {
    return arguments.tiles_of_a_batch.divide(tile_m) * arguments.y.n;
  }
};

template <typename T>
struct Gemm {
  using Tile = T;
  using Operands = BatchedOperands;
  using MainLoop = AccumulatingLoop<T, Value>;
  using Epilogue = NoEpilogue;
};

extern "C" __global__ void pack_weights(const uint8_t* w, uint4* packed, int n, int row_bytes,
                                        int tile_n) {
  pack_row_major(w, packed, n, row_bytes, tile_n);
}
