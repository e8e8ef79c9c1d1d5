// Hopper's asynchronous tensor core instruction, issued by a warpgroup of four warps.
#pragma once
#include <formats.cuh>
#include <ptx/shared.cuh>

namespace ptx {

// Orders earlier register accesses before the wgmma that follows.
__device__ inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

// Closes a group of wgmma, for wgmma_wait.
__device__ inline void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for every committed group. Naming the accumulator keeps the compiler from reading it early.
template <int Count>
__device__ inline void wgmma_wait(float (&d)[Count]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
  for (int i = 0; i < Count; ++i) asm volatile("" : "+f"(d[i])::"memory");
}

// The three scalars are listed as outputs so that they come first, and each list of accumulators
// extends the one before.
#define WGMMA_NAMES_8 "%3, %4, %5, %6, %7, %8, %9, %10"
#define WGMMA_NAMES_16 WGMMA_NAMES_8 ", %11, %12, %13, %14, %15, %16, %17, %18"
#define WGMMA_NAMES_32                                                            \
  WGMMA_NAMES_16                                                                  \
  ", %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, " \
  "%34"
#define WGMMA_NAMES_64                                                               \
  WGMMA_NAMES_32                                                                     \
  ", %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50" \
  ", %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65, %66"
#define WGMMA_BIND_4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define WGMMA_BIND_8(i) WGMMA_BIND_4(i), WGMMA_BIND_4(i + 4)
#define WGMMA_BIND_16(i) WGMMA_BIND_8(i), WGMMA_BIND_8(i + 8)
#define WGMMA_BIND_32(i) WGMMA_BIND_16(i), WGMMA_BIND_16(i + 16)
#define WGMMA_BIND_64(i) WGMMA_BIND_32(i), WGMMA_BIND_32(i + 32)

// d[64xN] = a[64x32] b[Nx32]^T, plus d if `accumulate`; a and b are shared memory descriptors.
// Thread t of the warpgroup holds in d[i] row 16 (t / 32) + t % 32 / 4 + 8 (i / 2 % 2) and
// column 8 (i / 4) + 2 (t % 4) + i % 2.
#define WGMMA_DEFINE(A, B, N, COUNT)                                                            \
  __device__ inline void wgmma(Formats<A, B>, float (&d)[COUNT], uint64_t a, uint64_t b,        \
                               int accumulate) {                                                \
    asm volatile(                                                                               \
        "{ .reg .pred p; setp.ne.b32 p, %2, 0;"                                                 \
        "  wgmma.mma_async.sync.aligned.m64n" #N "k32.f32." #A "." #B "  {" WGMMA_NAMES_##COUNT \
        "}, %0, %1, p, 1, 1; }"                                                                 \
        : "+l"(a), "+l"(b), "+r"(accumulate), WGMMA_BIND_##COUNT(0)                             \
        :                                                                                       \
        : "memory");                                                                            \
  }
#define WGMMA_DEFINE_WIDTHS(A, B) \
  WGMMA_DEFINE(A, B, 16, 8)       \
  WGMMA_DEFINE(A, B, 32, 16) WGMMA_DEFINE(A, B, 64, 32) WGMMA_DEFINE(A, B, 128, 64)

FOR_EACH_FP8_PAIR(WGMMA_DEFINE_WIDTHS)

}  // namespace ptx
