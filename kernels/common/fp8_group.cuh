// Quantises 128 neighbouring values of a row to e4m3 with one scale, as gemm_fp8 takes a
// block-scaled x. Eight neighbouring lanes hold such a group, so a warp does four at a time.
#pragma once
#include <common/bits.cuh>
#include <formats.cuh>

struct Fp8Group {
  static constexpr int kSize = 128, kLanes = 8, kQuads = kSize / kLanes / 4;
  float4 quads[kQuads];

  // The column within the group at which one of this lane's quads starts.
  __device__ static int column_of(int quad) { return 4 * (quad * kLanes + threadIdx.x % kLanes); }

  // The group's largest magnitude. The whole warp calls this.
  __device__ float largest() const {
    uint32_t bits = 0;
#pragma unroll
    for (const float4& quad : quads) {
      const float values[] = {quad.x, quad.y, quad.z, quad.w};
      for (const float value : values) bits = max(bits, magnitude_bits(value));
    }
    for (int by = kLanes / 2; by > 0; by /= 2) bits = max(bits, __shfl_xor_sync(~0u, bits, by));
    return __uint_as_float(bits);
  }

  __device__ static float scale_for(float largest) {
    const float found = largest / 448;
    return found < 0x1p-126f ? 1 : found;  // A smaller scale has no inverse.
  }

  // Four values, each times `inverse`, as the bytes of one word.
  __device__ static uint32_t packed(float4 quad, float inverse) {
    const auto pair = [&](float low, float high) -> uint32_t {
      return __nv_cvt_float2_to_fp8x2({low * inverse, high * inverse}, __NV_SATFINITE, __NV_E4M3);
    };
    return pair(quad.x, quad.y) | pair(quad.z, quad.w) << 16;
  }

  // Writes the quads that start before `columns`. `to` must be aligned to 4 bytes.
  __device__ void store(e4m3* to, int columns, float scale) const {
    const float inverse = 1 / scale;
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      const uint32_t word = packed(quads[i], inverse);
      if (column_of(i) < columns) *reinterpret_cast<uint32_t*>(to + column_of(i)) = word;
    }
  }
};
