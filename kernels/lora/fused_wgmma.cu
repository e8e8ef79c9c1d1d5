// LoRA on the GEMM pipeline. For up to 64 rows of x, one launch gets x W and x A from one pass over
// K (low_rank.cuh). For more rows, a first launch writes alpha x A. The second runs its main loop
// on past K, with that in place of x and with B in place of the weights.
// Limit: memory bandwidth for small M; the tensor cores for large M.
#include "low_rank.cuh"

// A low tile uses `a`, and a tall one `b` and `xa`.
struct Maps {
  ptx::TensorMap w, x, a, b, xa, y;
};

// y[m,n] = scale (x w^T + the update), where the update has `groups` times 16 ranks.
struct Arguments {
  Output<Value> y;
  const Value* b;
  int b_pitch, groups;
  float scale, alpha;
  const Value* bias;  // Or null.
};

__device__ inline Output<Value> output_of(const Arguments& arguments) { return arguments.y; }

// Each stage also gets A's rows, below the weight rows.
struct LowOperands : PlainOperands<Value, Maps> {
  int a_rows;

  __device__ LowOperands(const Arguments& arguments, const Maps& maps)
      : PlainOperands(arguments, maps), a_rows(16 * arguments.groups) {}

  __device__ int extra_bytes() const { return a_rows * kSwizzleBytes; }

  __device__ void load_extra(const KernelConfig& config, int stage, int, int step,
                             uint64_t* full) const {
    if (a_rows == 0) return;
    uint8_t* const to =
        config.shared<uint8_t>(stage * config.layout.stage_bytes + config.tile_n * kSwizzleBytes);
    ptx::load_box(to, maps.a, step * kStepElements<Value>, 0, full,
                  ptx::l2_policy(/*evict_first=*/false));
  }

  __device__ void prefetch_maps() const {
    PlainOperands::prefetch_maps();
    if (a_rows) ptx::prefetch_map(maps.a);
  }
};

// The steps past K read B and alpha x A.
struct TallOperands : PlainOperands<Value, Maps> {
  using PlainOperands::PlainOperands;

  __device__ static TmaSource at(int step, const KernelConfig& config, const ptx::TensorMap& main,
                                 const ptx::TensorMap& tail) {
    if (step < config.weight_steps) return {main, step * kStepElements<Value>};
    return {tail, (step - config.weight_steps) * kStepElements<Value>};
  }
  __device__ TmaSource weights_at(int step, const KernelConfig& config) const {
    return at(step, config, maps.w, maps.b);
  }
  __device__ TmaSource x_at(int step, const KernelConfig& config) const {
    return at(step, config, maps.x, maps.xa);
  }
};

template <typename T>
struct LowRankLoop : AccumulatingLoop<T, Value> {
  const Arguments& arguments;

  __device__ LowRankLoop(const Arguments& arguments, const Consumer<T>& me, Segment first)
      : AccumulatingLoop<T, Value>(arguments, me, first), arguments(arguments) {}

  template <typename Store>
  __device__ void run(Consumer<T>& me, Segment segment, float (&acc)[T::kAccumulators],
                      Store& store) const {
    LowRank<T> update{me, arguments.groups};
    update.load_b(arguments.b, arguments.b_pitch, arguments.y.n, me.left_of(segment));
    AccumulatingLoop<T, Value>::run(me, segment, acc, store);
    if (arguments.groups) update.apply(arguments.alpha, acc);
  }
};

// Only the launch for alpha x A has a scale other than 1, and it uses a low tile.
template <bool Scales>
struct ScaleEpilogue {
  const Arguments& arguments;

  __device__ explicit ScaleEpilogue(const Arguments& arguments) : arguments(arguments) {}

  template <int Count, typename Position>
  __device__ void operator()(float (&acc)[Count], Position position) const {
#pragma unroll
    for (float& value : acc) value *= Scales ? arguments.scale : 1;
    if (arguments.bias) add_bias(acc, position, arguments.bias, arguments.y.n);
  }
};

template <typename T>
struct Gemm {
  using Tile = T;
  using Operands = std::conditional_t<T::kTransposed, LowOperands, TallOperands>;
  using MainLoop = std::conditional_t<T::kTransposed, LowRankLoop<T>, AccumulatingLoop<T, Value>>;
  using Epilogue = ScaleEpilogue<T::kTransposed>;
};

// Packs the weights from either layout.
extern "C" __global__ void pack_weights(Factor w, uint4* packed, int strip_rows) {
  pack_stage(packed, w.width, w.depth * sizeof(Value), strip_rows, [&](int64_t row, int byte) {
    const auto pair = [&](int i) {
      const int k = byte / sizeof(Value) + 2 * i;
      return round_pair(static_cast<Value*>(nullptr), w(k, row), w(k + 1, row));
    };
    return uint4{pair(0), pair(1), pair(2), pair(3)};
  });
}

// Copies a factor to row-major to[width, pitch], padded with zeros.
extern "C" __global__ void to_rows(Factor from, Value* to, int pitch) {
  const int64_t i = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i >= static_cast<int64_t>(from.width) * pitch) return;
  to[i] = static_cast<Value>(i % pitch < from.depth ? from(i % pitch, i / pitch) : 0.0f);
}
