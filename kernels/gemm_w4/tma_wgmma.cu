// The GEMM pipeline's low tile, with the weights decoded in registers as wgmma's first operand. A
// warp decodes one half of a stage while the tensor cores multiply the other.
// Limit: memory bandwidth for small M. From about 64 rows on, the tensor cores and x's way from L2.
#include <gemm_pipeline/kernel.cuh>

#include "fragments.cuh"

using namespace gemm_pipeline;
using Arguments = Problem;

struct Maps {
  ptx::TensorMap w, x, y;
};

struct FourBitOutput : Output<Value, activations::kSums<Problem::kActivation>> {
  static constexpr bool kIsShuffled = Stack::kAlternates;  // See DecodingReader.
};

__device__ inline auto output_of(const Problem& p) {
  return FourBitOutput{{p.y, p.m, p.w.n, p.y_pitch}};
}

// The `nibbles` of the later matrices point to their packed weights.
template <typename T>
struct FourBitOperands : PlainOperands<Value, Maps> {
  static constexpr int kRowBytes = sizeof(Fragments) / 16, kXBoxes = 2;
  static constexpr int kXBoxBytes = T::kM * kSwizzleBytes;
  static constexpr bool kHasHalves = Stack::kAlternates;
  const Problem& p;

  __device__ FourBitOperands(const Problem& p, const Maps& maps) : PlainOperands(p, maps), p(p) {}

  __device__ TileWeights locate(TileWeights whole) const {
    const auto [matrix, row] = p.stack.find(whole.first_row);
    whole.first_row = row;
    if (kHasHalves) whole.second_half = p.second.nibbles;
    if (kHasHalves || matrix == 0) return whole;
    return {p.matrix(matrix).nibbles, (p.stack.later_rows + 15) / 16 * 16, whole.first_row};
  }

  __device__ void prefetch_maps() const { ptx::prefetch_map(maps.x); }
};

// Where gates and ups lie in two arrays, a stage has strips of the first and then of the second.
// Two warps share a strip of each. Their quads take gates and ups in turn, as SwiGLU needs them,
// and that leaves the rows in the order of a shuffled output.
template <typename T>
struct DecodingReader : StageReader<T, Value, Value> {
  using Base = StageReader<T, Value, Value>;
  using Sums = float[T::kAccumulators];
  // Where a stage is one group, its scale can go on the stage's FP32 sums, which rounds less. Up to
  // 64 rows, that takes no more instructions than a product for each pair of weights.
  static constexpr bool kScalesSums = kStepGroups == 1 && T::kM <= 64;
  const uint8_t* first;  // This lane's Fragments in stage 0,
  uint32_t lane;         // and whose share of them it takes.
  uint32_t decoded[2][Base::kSlices][4];
  Sums unscaled = {};    // The last stage's, with kScalesSums,
  float scales[2] = {};  // and the scales of this lane's two rows there.

  __device__ DecodingReader(Consumer<T>& me) : Base(me), lane(threadIdx.x % 32) {
    int strip = me.warp;
    if (Stack::kAlternates) {
      strip = me.warp / 2 + lane / 4 % 2 * (me.config.tile_n / 32);
      lane = me.warp % 2 * 16 + lane / 8 * 4 + lane % 4;
    }
    first = me.stages().w + strip * sizeof(Fragments);
    if (!Stack::kAlternates) first = ptx::held(first);
    // The compiler would work these out again in each step. Higher tiles keep them in uniform
    // registers.
    if (T::kM == 16) {
      this->first_columns = ptx::held(this->first_columns), this->stride = ptx::held(this->stride);
    }
  }

  __device__ void begin(Sums& acc) {
    if (kScalesSums) clear(acc);
  }

  __device__ void add_last_stage(Sums& acc) {
    ptx::wgmma_wait(kScalesSums ? unscaled : acc);
    if (kScalesSums) add_scaled(acc, 0, [&](int i) { return scales[i / 2 % 2]; }, unscaled);
  }

  __device__ void finish(Sums& acc) {
    add_last_stage(acc);
#pragma unroll
    for (int i = 0; kScalesSums && i < T::kAccumulators; ++i) acc[i] *= Decoder::kUnits;
  }

  // Issues a commit group for each box. A box's registers are free again once its group of the
  // stage before has ended: the main loop waits for the first box's, and this for the second's.
  __device__ void start_all(bool accumulate, Sums& acc) {
    const auto& mine =
        *reinterpret_cast<const Fragments*>(first + this->ring.stage * this->stride * 16);
    const uint4 loaded[] = {mine.words[0][lane], mine.words[1][lane]};
    Decoder decoders[kStepGroups][2];
#pragma unroll
    for (int i = 0; i < 2 * kStepGroups; ++i)
      decoders[i / 2][i % 2] = mine.decoder(i / 2, lane / 4, i % 2);
#pragma unroll
    for (int box = 0; box < 2; ++box) {
      if (box == 1 && !kScalesSums) ptx::wgmma_wait_for_all_but_newest();
      uint32_t words[] = {loaded[box].x, loaded[box].y, loaded[box].z, loaded[box].w};
      ptx::pin(words);
#pragma unroll
      for (int slice = 0; slice < Base::kSlices; ++slice) {
#pragma unroll
        for (int r = 0; r < 4; ++r) {
          const Decoder& decoder = decoders[(64 * box + 16 * slice) / kGroup][r % 2];
          decoded[box][slice][r] =
              kScalesSums ? decoder.unscaled_pair(words[slice], r) : decoder.pair(words[slice], r);
        }
        ptx::pin(decoded[box][slice]);
      }
      if (box == 0 && kScalesSums) {
        add_last_stage(acc);
        for (int i : {0, 1}) scales[i] = mine.wide_scale(lane / 4, i);
      }
      ptx::wgmma_fence();
      const uint32_t x = this->columns + box * FourBitOperands<T>::kXBoxBytes / 16;
#pragma unroll
      for (int slice = 0; slice < Base::kSlices; ++slice) {
        ptx::wgmma(Formats<Value, Value>{}, kScalesSums ? unscaled : acc, decoded[box][slice],
                   swizzled_descriptor<kKMajor>(x, slice),
                   (accumulate && !kScalesSums) || box > 0 || slice > 0);
      }
      ptx::wgmma_commit();
    }
  }
};

struct OptionalEpilogue {
  const Problem& p;

  __device__ explicit OptionalEpilogue(const Problem& p) : p(p) {}

  template <typename T>
  __device__ void operator()(float (&acc)[T::kAccumulators], Positions<T> position) const {
#pragma unroll
    for (int i = 0; RIDGEPOINT_HAS_BIAS && i < T::kAccumulators; ++i) {
      acc[i] += p.bias_of(min(position(i).n, p.w.n - 1));
    }
    activate<Problem::kActivation, T>(acc);
  }

  template <typename T>
  __device__ void add_last(float (&acc)[T::kAccumulators], Positions<T> position) const {
    add_residual(acc, position, p.residual, p.residual_pitch, output_of(p));
  }
};

template <typename T>
struct Gemm {
  static_assert(T::kTransposed, "only wgmma's first operand can come from registers");
  using Tile = T;
  using Operands = FourBitOperands<T>;
  using MainLoop = AccumulatingLoopOver<T, DecodingReader<T>>;
  using Epilogue = OptionalEpilogue;
};
