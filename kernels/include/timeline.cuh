// Marks that show what each warp does when. `ridgepoint timeline ROW` turns them on and draws them.
// In any other build they compile to nothing.
//
//   timeline::Track track("consumer");  // The warp's role. A warp has one track.
//   track.mark("main loop");            // Starts a span, up to the next mark or the track's end.
//
// All lanes of a warp that are still working make the same marks. Names have up to 23 letters.
#pragma once
#include <stdint.h>

#ifdef RIDGEPOINT_TIMELINE
#include <ptx/clock.cuh>

namespace timeline {

constexpr bool kIsOn = true;

// measure/timeline.py has the same layouts. A warp's records are its Head, and then its marks.
struct alignas(16) Mark {
  unsigned long long name[3], cycles;
};

struct Head {
  Mark start;
  unsigned long long start_ns, end_ns, end_cycles, marks;
};

struct Log {
  Mark* records;
  uint32_t warps, marks_a_warp;
};

}  // namespace timeline

__constant__ timeline::Log ridgepoint_timeline;

namespace timeline {

// A warp's place in the log follows from its index, and nothing is read back, so a mark never waits
// for memory.
class Track {
 public:
  template <int Size>
  __device__ explicit Track(const char (&role)[Size]) {
    const Log log = ridgepoint_timeline;
    const uint64_t block =
        blockIdx.x + gridDim.x * (blockIdx.y + static_cast<uint64_t>(gridDim.y) * blockIdx.z);
    const uint32_t thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
    const uint64_t warp = block * ((blockDim.x * blockDim.y * blockDim.z + 31) / 32) + thread / 32;
    if (warp >= log.warps) return;
    head_ = reinterpret_cast<Head*>(log.records + warp * (kHeadRecords + log.marks_a_warp));
    head_->start_ns = ptx::nanoseconds();
    write(&head_->start, role);
  }

  Track(const Track&) = delete;

  // Lanes may end at different times. The last one counts.
  __device__ ~Track() {
    if (!head_) return;
    const unsigned long long cycles = ptx::cycles(), ns = ptx::nanoseconds();
    atomicMax(&head_->end_cycles, cycles);
    atomicMax(&head_->end_ns, ns);
    atomicMax(&head_->marks, static_cast<unsigned long long>(marks_));
  }

  template <int Size>
  __device__ void mark(const char (&span)[Size]) {
    if (head_ && marks_ < ridgepoint_timeline.marks_a_warp) {
      write(&head_->start + kHeadRecords + marks_, span);
    }
    ++marks_;
  }

 private:
  static constexpr int kHeadRecords = sizeof(Head) / sizeof(Mark);

  template <int Size>
  __device__ static void write(Mark* to, const char (&name)[Size]) {
    static_assert(Size <= sizeof(Mark::name), "a timeline's names have up to 23 letters");
    Mark mark{};
#pragma unroll
    for (int i = 0; i < Size; ++i) {
      mark.name[i / 8] |= static_cast<uint64_t>(static_cast<uint8_t>(name[i])) << i % 8 * 8;
    }
    mark.cycles = ptx::cycles();
    *to = mark;
  }

  Head* head_ = nullptr;
  uint32_t marks_ = 0;
};

}  // namespace timeline

#else

namespace timeline {

constexpr bool kIsOn = false;

struct Track {
  __device__ explicit Track(const char*) {}
  __device__ void mark(const char*) {}
};

}  // namespace timeline

#endif
