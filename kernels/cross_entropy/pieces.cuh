// A row as 16-byte vectors, called pieces here. With an odd V most rows are not aligned, so the
// logits at their ends are read one by one.
#pragma once
#include "softmax.cuh"

constexpr int kPieceLogits = 16 / sizeof(Logit);

// Two logits of 16 bits, or one of 32, in each word.
__device__ inline void unpack(bf16*, uint32_t word, float* to) {
  to[0] = __uint_as_float(word << 16), to[1] = __uint_as_float(word & 0xFFFF0000);
}
__device__ inline void unpack(fp16*, uint32_t word, float* to) {
  const float2 pair =
      __half22float2(__half2_raw{static_cast<uint16_t>(word), static_cast<uint16_t>(word >> 16)});
  to[0] = pair.x, to[1] = pair.y;
}
__device__ inline void unpack(fp32*, uint32_t word, float* to) { to[0] = __uint_as_float(word); }

template <typename Element>
__device__ inline uint32_t pack(Element* type, const float* from) {
  return round_pair(type, from[0], from[1]);
}
__device__ inline uint32_t pack(fp32*, const float* from) { return __float_as_uint(from[0]); }

struct Piece {
  static constexpr int kPerWord = kPieceLogits / 4;
  float logits[kPieceLogits];

  __device__ explicit Piece(uint4 bits) {
    const uint32_t words[] = {bits.x, bits.y, bits.z, bits.w};
#pragma unroll
    for (int i = 0; i < 4; ++i)
      unpack(static_cast<Logit*>(nullptr), words[i], logits + kPerWord * i);
#pragma unroll
    for (float& logit : logits) logit = capped(logit);
  }

  // One rescaling serves the whole piece.
  __device__ void add_to(Normaliser& normaliser) const {
    float top = normaliser.top;
#pragma unroll
    for (float logit : logits) top = fmaxf(top, logit);
    normaliser.raise_to(top);
    float sum = 0;
#pragma unroll
    for (float logit : logits) sum += exp_of_difference(logit, top), normaliser.count(logit);
    normaliser.sum += sum;
  }

  __device__ uint4 gradients(const Gradient& gradient, int column) const {
    float results[kPieceLogits];
#pragma unroll
    for (int i = 0; i < kPieceLogits; ++i) results[i] = gradient.away_from_target(logits[i]);
    if (const uint32_t within = gradient.target - column; within < kPieceLogits) {
      // An index would move the arrays from registers to local memory.
      float picked = 0;
#pragma unroll
      for (int i = 0; i < kPieceLogits; ++i) picked = i == within ? logits[i] : picked;
      picked = gradient.at_target(picked);
#pragma unroll
      for (int i = 0; i < kPieceLogits; ++i) results[i] = i == within ? picked : results[i];
    }
    const auto word = [&](int i) {
      return pack(static_cast<Logit*>(nullptr), results + kPerWord * i);
    };
    return {word(0), word(1), word(2), word(3)};
  }
};

// One block's share of a row: some of its pieces, and for the block of rank 0 also the unaligned
// ends. The pieces start at a multiple of 128 bytes, so that a warp's store fills whole cache
// lines. That leaves fewer than 96 logits for the ends: one for each of the first threads.
struct Slice {
  Logit *row, *gradients;
  int first_column, count;  // Where its pieces start, and how many there are.
  int end_column;           // The column of this thread's logit at the ends, or -1.

  // Each block before this one has `length` pieces.
  __device__ Slice(const Problem& p, int64_t number, int rank, int length)
      : row(p.row(number)), gradients(p.gradient_row(number)) {
    const int head = min(p.vocabulary,
                         static_cast<int>(-reinterpret_cast<uintptr_t>(row) % 128 / sizeof(Logit)));
    const int pieces = (p.vocabulary - head) / kPieceLogits, before = min(pieces, rank * length);
    first_column = head + before * kPieceLogits;
    count = min(length, pieces - before);
    const int thread = threadIdx.x, past_head = thread < head ? 0 : pieces * kPieceLogits;
    end_column = rank == 0 && thread < p.vocabulary - past_head ? thread + past_head : -1;
  }

  __device__ uint4* pieces() const { return reinterpret_cast<uint4*>(row + first_column); }
  __device__ float read_end() const { return end_column < 0 ? -INFINITY : capped(row[end_column]); }
  __device__ void add_end(Normaliser& normaliser, float logit) const {
    normaliser.add(logit);
    if (end_column >= 0) normaliser.count(logit);
  }

  __device__ uint4* gradient_pieces() const {
    return reinterpret_cast<uint4*>(gradients + first_column);
  }

  __device__ void write_end(const Gradient& gradient, float logit) const {
    if (end_column >= 0) gradients[end_column] = static_cast<Logit>(gradient.at(end_column, logit));
  }

  __device__ void write_piece(const Gradient& gradient, int i, uint4 bits) const {
    gradient_pieces()[i] = Piece(bits).gradients(gradient, first_column + i * kPieceLogits);
  }

  // For an ignored row, which is never read.
  __device__ void write_zeros() const {
    if (kGradient == Writes::none) return;
    if (end_column >= 0) gradients[end_column] = static_cast<Logit>(0.0f);
    for (int i = threadIdx.x; i < count; i += blockDim.x) gradient_pieces()[i] = uint4{};
  }
};
