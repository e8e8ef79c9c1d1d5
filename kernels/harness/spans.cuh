// What the floor kernels share: an operation's buffers as plain bytes, and ways to move them.
#pragma once
#include <ptx/cache.cuh>

struct Span {
  uint8_t* start;  // A multiple of 16.
  int64_t bytes;
};

// Unused entries are empty. The largest constant comes first.
constexpr int kSpans = 4;
struct Traffic {
  Span constants[kSpans], inputs[kSpans], outputs[kSpans];
  uint32_t* sink;
};

// This thread's rank among all the threads, of any block, that move a span.
struct Team {
  int64_t rank, size;
};

// Returns a mix of all that was read, so that the compiler cannot drop the loads.
__device__ inline uint32_t read_span(Span span, Team team, uint64_t policy) {
  constexpr int kInFlight = 4;
  const auto* pieces = reinterpret_cast<const uint4*>(span.start);
  const int64_t count = span.bytes / 16;
  uint32_t mix = 0;
  for (int64_t first = team.rank; first < count; first += kInFlight * team.size) {
    uint4 loaded[kInFlight] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int64_t piece = first + i * team.size;
      if (piece < count) loaded[i] = ptx::load_streaming(pieces + piece, policy);
    }
    for (const uint4& piece : loaded) mix ^= piece.x ^ piece.y ^ piece.z ^ piece.w;
  }
  if (team.rank < span.bytes % 16) mix ^= span.start[16 * count + team.rank];
  return mix;
}

__device__ inline void zero_span(Span span, Team team) {
  const int64_t count = span.bytes / 16;
  for (int64_t piece = team.rank; piece < count; piece += team.size) {
    reinterpret_cast<uint4*>(span.start)[piece] = uint4{};
  }
  if (team.rank < span.bytes % 16) span.start[16 * count + team.rank] = 0;
}

// Writes the outputs and reads the inputs: all that must follow the wait of a chained launch.
__device__ inline uint32_t move_variables(const Traffic& traffic, Team team) {
  uint32_t mix = 0;
#pragma unroll 1
  for (int i = 0; i < kSpans && traffic.outputs[i].bytes; ++i) zero_span(traffic.outputs[i], team);
#pragma unroll 1
  for (int i = 0; i < kSpans && traffic.inputs[i].bytes; ++i) {
    mix ^= read_span(traffic.inputs[i], team, ptx::l2_policy(false));
  }
  return mix;
}

// Keeps the loads alive. It almost never writes, but the compiler cannot know that.
__device__ inline void keep(const Traffic& traffic, uint32_t mix) {
  if (mix == 0x9E3779B9) *traffic.sink = mix;
}
