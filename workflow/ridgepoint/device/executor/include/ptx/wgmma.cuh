// The CPU executor's emulation of kernels/include/ptx/wgmma.cuh.
#pragma once
#include <format_of.h>

#include <ptx/shared.cuh>

namespace ptx {

template <typename Word, int Count>
void pin(Word (&)[Count]) {}

inline void scheduling_fence() {}
inline void wgmma_fence() {}
inline void wgmma_commit() { executor::commit_wgmma(); }

template <int Count>
void wgmma_wait(float (&)[Count]) {
  executor::finish_wgmma(false);
}
inline void wgmma_wait_for_all_but_newest() { executor::finish_wgmma(true); }

template <bool MnMajorA = false, bool MnMajorB = false, typename A, typename B, int Count>
void wgmma(Formats<A, B>, float (&d)[Count], uint64_t a, uint64_t b, int accumulate) {
  executor::issue_wgmma({executor::kFormatOf<A>, executor::kFormatOf<B>, MnMajorA, MnMajorB}, d,
                        Count, a, b, accumulate);
}

template <typename A, typename B, int Count>
void wgmma(Formats<A, B>, float (&d)[Count], const uint32_t (&a)[4], uint64_t b, int accumulate) {
  executor::issue_wgmma({executor::kFormatOf<A>, executor::kFormatOf<B>}, d, Count, a, b,
                        accumulate);
}

}  // namespace ptx
