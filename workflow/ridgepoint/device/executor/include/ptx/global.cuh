// The CPU executor's emulation of kernels/include/ptx/global.cuh.
#pragma once

namespace ptx {

inline float4 load_l2(const float4* source) { return *source; }
inline void store_l2(float4* destination, float4 value) { *destination = value; }
inline uint32_t tickets_drawn(const uint32_t* counter) { return *counter; }
inline uint32_t draw_ticket(uint32_t* counter, uint32_t last) { return atomicInc(counter, last); }

inline uint32_t draw_ticket_relaxed(uint32_t* counter, uint32_t last) {
  return atomicInc(counter, last);
}
inline void store_relaxed(uint4* destination, uint4 value) { *destination = value; }

inline uint2 load_relaxed(const uint2* source) { return *source; }

// An atomic lets other threads run, so a loop of these ends.
inline uint4 load_relaxed(const uint4* source) {
  return {atomicOr(const_cast<uint32_t*>(&source->x), 0u), source->y, source->z, source->w};
}

inline void add_l2(float4* destination, float4 value) {
  atomicAdd(&destination->x, value.x), atomicAdd(&destination->y, value.y);
  atomicAdd(&destination->z, value.z), atomicAdd(&destination->w, value.w);
}

}  // namespace ptx
