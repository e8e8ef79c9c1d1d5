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

// The compiler computes these values before this point, and uses them only after it.
template <int Count>
__device__ inline void pin(float (&values)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) asm volatile("" : "+f"(values[i])::"memory");
}

template <int Count>
__device__ inline void pin(uint32_t (&words)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) asm volatile("" : "+r"(words[i])::"memory");
}

// Keeps ptxas from moving instructions across this point. It is a performance event, and has no
// other effect.
__device__ inline void scheduling_fence() { asm volatile("pmevent 0;" ::: "memory"); }

// Waits for every committed group.
template <int Count>
__device__ inline void wgmma_wait(float (&d)[Count]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  pin(d);
}

// Waits for all commit groups but the newest. The older ones have then read their operands.
__device__ inline void wgmma_wait_for_all_but_newest() {
  asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
}

// The three scalars are listed as outputs so that they come first, and each list of accumulators
// extends the one before.
#define WGMMA_NAMES_4 "%3, %4, %5, %6"
#define WGMMA_NAMES_8 WGMMA_NAMES_4 ", %7, %8, %9, %10"
#define WGMMA_NAMES_12 WGMMA_NAMES_8 ", %11, %12, %13, %14"
#define WGMMA_NAMES_16 WGMMA_NAMES_12 ", %15, %16, %17, %18"
#define WGMMA_NAMES_20 WGMMA_NAMES_16 ", %19, %20, %21, %22"
#define WGMMA_NAMES_24 WGMMA_NAMES_20 ", %23, %24, %25, %26"
#define WGMMA_NAMES_28 WGMMA_NAMES_24 ", %27, %28, %29, %30"
#define WGMMA_NAMES_32 WGMMA_NAMES_28 ", %31, %32, %33, %34"
#define WGMMA_NAMES_36 WGMMA_NAMES_32 ", %35, %36, %37, %38"
#define WGMMA_NAMES_40 WGMMA_NAMES_36 ", %39, %40, %41, %42"
#define WGMMA_NAMES_44 WGMMA_NAMES_40 ", %43, %44, %45, %46"
#define WGMMA_NAMES_48 WGMMA_NAMES_44 ", %47, %48, %49, %50"
#define WGMMA_NAMES_52 WGMMA_NAMES_48 ", %51, %52, %53, %54"
#define WGMMA_NAMES_56 WGMMA_NAMES_52 ", %55, %56, %57, %58"
#define WGMMA_NAMES_60 WGMMA_NAMES_56 ", %59, %60, %61, %62"
#define WGMMA_NAMES_64 WGMMA_NAMES_60 ", %63, %64, %65, %66"
#define WGMMA_NAMES_68 WGMMA_NAMES_64 ", %67, %68, %69, %70"
#define WGMMA_NAMES_72 WGMMA_NAMES_68 ", %71, %72, %73, %74"
#define WGMMA_NAMES_76 WGMMA_NAMES_72 ", %75, %76, %77, %78"
#define WGMMA_NAMES_80 WGMMA_NAMES_76 ", %79, %80, %81, %82"
#define WGMMA_NAMES_84 WGMMA_NAMES_80 ", %83, %84, %85, %86"
#define WGMMA_NAMES_88 WGMMA_NAMES_84 ", %87, %88, %89, %90"
#define WGMMA_NAMES_92 WGMMA_NAMES_88 ", %91, %92, %93, %94"
#define WGMMA_NAMES_96 WGMMA_NAMES_92 ", %95, %96, %97, %98"
#define WGMMA_NAMES_100 WGMMA_NAMES_96 ", %99, %100, %101, %102"
#define WGMMA_NAMES_104 WGMMA_NAMES_100 ", %103, %104, %105, %106"
#define WGMMA_NAMES_108 WGMMA_NAMES_104 ", %107, %108, %109, %110"
#define WGMMA_NAMES_112 WGMMA_NAMES_108 ", %111, %112, %113, %114"
#define WGMMA_NAMES_116 WGMMA_NAMES_112 ", %115, %116, %117, %118"
#define WGMMA_NAMES_120 WGMMA_NAMES_116 ", %119, %120, %121, %122"
#define WGMMA_NAMES_124 WGMMA_NAMES_120 ", %123, %124, %125, %126"
#define WGMMA_NAMES_128 WGMMA_NAMES_124 ", %127, %128, %129, %130"
#define WGMMA_FOUR(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define WGMMA_BIND_4 WGMMA_FOUR(0)
#define WGMMA_BIND_8 WGMMA_BIND_4, WGMMA_FOUR(4)
#define WGMMA_BIND_12 WGMMA_BIND_8, WGMMA_FOUR(8)
#define WGMMA_BIND_16 WGMMA_BIND_12, WGMMA_FOUR(12)
#define WGMMA_BIND_20 WGMMA_BIND_16, WGMMA_FOUR(16)
#define WGMMA_BIND_24 WGMMA_BIND_20, WGMMA_FOUR(20)
#define WGMMA_BIND_28 WGMMA_BIND_24, WGMMA_FOUR(24)
#define WGMMA_BIND_32 WGMMA_BIND_28, WGMMA_FOUR(28)
#define WGMMA_BIND_36 WGMMA_BIND_32, WGMMA_FOUR(32)
#define WGMMA_BIND_40 WGMMA_BIND_36, WGMMA_FOUR(36)
#define WGMMA_BIND_44 WGMMA_BIND_40, WGMMA_FOUR(40)
#define WGMMA_BIND_48 WGMMA_BIND_44, WGMMA_FOUR(44)
#define WGMMA_BIND_52 WGMMA_BIND_48, WGMMA_FOUR(48)
#define WGMMA_BIND_56 WGMMA_BIND_52, WGMMA_FOUR(52)
#define WGMMA_BIND_60 WGMMA_BIND_56, WGMMA_FOUR(56)
#define WGMMA_BIND_64 WGMMA_BIND_60, WGMMA_FOUR(60)
#define WGMMA_BIND_68 WGMMA_BIND_64, WGMMA_FOUR(64)
#define WGMMA_BIND_72 WGMMA_BIND_68, WGMMA_FOUR(68)
#define WGMMA_BIND_76 WGMMA_BIND_72, WGMMA_FOUR(72)
#define WGMMA_BIND_80 WGMMA_BIND_76, WGMMA_FOUR(76)
#define WGMMA_BIND_84 WGMMA_BIND_80, WGMMA_FOUR(80)
#define WGMMA_BIND_88 WGMMA_BIND_84, WGMMA_FOUR(84)
#define WGMMA_BIND_92 WGMMA_BIND_88, WGMMA_FOUR(88)
#define WGMMA_BIND_96 WGMMA_BIND_92, WGMMA_FOUR(92)
#define WGMMA_BIND_100 WGMMA_BIND_96, WGMMA_FOUR(96)
#define WGMMA_BIND_104 WGMMA_BIND_100, WGMMA_FOUR(100)
#define WGMMA_BIND_108 WGMMA_BIND_104, WGMMA_FOUR(104)
#define WGMMA_BIND_112 WGMMA_BIND_108, WGMMA_FOUR(108)
#define WGMMA_BIND_116 WGMMA_BIND_112, WGMMA_FOUR(112)
#define WGMMA_BIND_120 WGMMA_BIND_116, WGMMA_FOUR(116)
#define WGMMA_BIND_124 WGMMA_BIND_120, WGMMA_FOUR(120)
#define WGMMA_BIND_128 WGMMA_BIND_124, WGMMA_FOUR(124)

// d[64xN] = a b^T over 32 bytes of k, plus d if `accumulate`; a and b are shared memory
// descriptors. Thread t of the warpgroup holds in d[i] row 16 (t / 32) + t % 32 / 4 + 8 (i / 2 % 2)
// and column 8 (i / 4) + 2 (t % 4) + i % 2.
// An operand of 16 bits may be MN-major: see gemm_pipeline/swizzle.cuh. FLAG_A and FLAG_B number
// the two inputs that say so, which follow the accumulators.
#define WGMMA_DEFINE(N, COUNT, FLAG_A, FLAG_B, A, B, DEPTH_AND_TYPES, TRANSPOSES)         \
  template <bool MnMajorA = false, bool MnMajorB = false>                                 \
  __device__ inline void wgmma(Formats<A, B>, float (&d)[COUNT], uint64_t a, uint64_t b,  \
                               int accumulate) {                                          \
    asm volatile(                                                                         \
        "{ .reg .pred p; setp.ne.b32 p, %2, 0;"                                           \
        "  wgmma.mma_async.sync.aligned.m64n" #N DEPTH_AND_TYPES " {" WGMMA_NAMES_##COUNT \
        "}, %0, %1, p, 1, 1" TRANSPOSES(FLAG_A, FLAG_B) "; }"                             \
        : "+l"(a), "+l"(b), "+r"(accumulate), WGMMA_BIND_##COUNT                          \
        : "n"(int{MnMajorA}), "n"(int{MnMajorB})                                          \
        : "memory");                                                                      \
  }
#define WGMMA_DEFINE_WIDTHS(...)                \
  WGMMA_DEFINE(16, 8, 11, 12, __VA_ARGS__)      \
  WGMMA_DEFINE(32, 16, 19, 20, __VA_ARGS__)     \
  WGMMA_DEFINE(56, 28, 31, 32, __VA_ARGS__)     \
  WGMMA_DEFINE(64, 32, 35, 36, __VA_ARGS__)     \
  WGMMA_DEFINE(72, 36, 39, 40, __VA_ARGS__)     \
  WGMMA_DEFINE(80, 40, 43, 44, __VA_ARGS__)     \
  WGMMA_DEFINE(88, 44, 47, 48, __VA_ARGS__)     \
  WGMMA_DEFINE(96, 48, 51, 52, __VA_ARGS__)     \
  WGMMA_DEFINE(104, 52, 55, 56, __VA_ARGS__)    \
  WGMMA_DEFINE(112, 56, 59, 60, __VA_ARGS__)    \
  WGMMA_DEFINE(120, 60, 63, 64, __VA_ARGS__)    \
  WGMMA_DEFINE(128, 64, 67, 68, __VA_ARGS__)    \
  WGMMA_DEFINE(136, 68, 71, 72, __VA_ARGS__)    \
  WGMMA_DEFINE(144, 72, 75, 76, __VA_ARGS__)    \
  WGMMA_DEFINE(152, 76, 79, 80, __VA_ARGS__)    \
  WGMMA_DEFINE(160, 80, 83, 84, __VA_ARGS__)    \
  WGMMA_DEFINE(168, 84, 87, 88, __VA_ARGS__)    \
  WGMMA_DEFINE(176, 88, 91, 92, __VA_ARGS__)    \
  WGMMA_DEFINE(184, 92, 95, 96, __VA_ARGS__)    \
  WGMMA_DEFINE(192, 96, 99, 100, __VA_ARGS__)   \
  WGMMA_DEFINE(200, 100, 103, 104, __VA_ARGS__) \
  WGMMA_DEFINE(208, 104, 107, 108, __VA_ARGS__) \
  WGMMA_DEFINE(216, 108, 111, 112, __VA_ARGS__) \
  WGMMA_DEFINE(224, 112, 115, 116, __VA_ARGS__) \
  WGMMA_DEFINE(232, 116, 119, 120, __VA_ARGS__) \
  WGMMA_DEFINE(240, 120, 123, 124, __VA_ARGS__) \
  WGMMA_DEFINE(248, 124, 127, 128, __VA_ARGS__) \
  WGMMA_DEFINE(256, 128, 131, 132, __VA_ARGS__)
#define WGMMA_TRANSPOSES(A, B) ", %" #A ", %" #B
#define WGMMA_NO_TRANSPOSES(A, B)
#define WGMMA_DEFINE_FP8(A, B) WGMMA_DEFINE_WIDTHS(A, B, "k32.f32." #A "." #B, WGMMA_NO_TRANSPOSES)

FOR_EACH_FP8_PAIR(WGMMA_DEFINE_FP8)
WGMMA_DEFINE_WIDTHS(bf16, bf16, "k16.f32.bf16.bf16", WGMMA_TRANSPOSES)
WGMMA_DEFINE_WIDTHS(fp16, fp16, "k16.f32.f16.f16", WGMMA_TRANSPOSES)

// The same with `a` in registers, where each warp holds its 16 rows as for mma. They must stay as
// they are until the wgmma has been waited for. A_NAMES are the four inputs after the accumulators.
#define WGMMA_DEFINE_FROM_REGISTERS(N, COUNT, A_NAMES, VALUE, TYPES)                             \
  __device__ inline void wgmma(Formats<VALUE, VALUE>, float (&d)[COUNT], const uint32_t (&a)[4], \
                               uint64_t b, int accumulate) {                                     \
    uint64_t unused = 0;                                                                         \
    asm volatile(                                                                                \
        "{ .reg .pred p; setp.ne.b32 p, %2, 0;"                                                  \
        "  wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." TYPES " {" WGMMA_NAMES_##COUNT       \
        "}, {" A_NAMES "}, %1, p, 1, 1, 0; }"                                                    \
        : "+l"(unused), "+l"(b), "+r"(accumulate), WGMMA_BIND_##COUNT                            \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3])                                             \
        : "memory");                                                                             \
  }
#define WGMMA_DEFINE_LOW_WIDTHS(...)                                      \
  WGMMA_DEFINE_FROM_REGISTERS(16, 8, "%11, %12, %13, %14", __VA_ARGS__)   \
  WGMMA_DEFINE_FROM_REGISTERS(32, 16, "%19, %20, %21, %22", __VA_ARGS__)  \
  WGMMA_DEFINE_FROM_REGISTERS(64, 32, "%35, %36, %37, %38", __VA_ARGS__)  \
  WGMMA_DEFINE_FROM_REGISTERS(80, 40, "%43, %44, %45, %46", __VA_ARGS__)  \
  WGMMA_DEFINE_FROM_REGISTERS(96, 48, "%51, %52, %53, %54", __VA_ARGS__)  \
  WGMMA_DEFINE_FROM_REGISTERS(128, 64, "%67, %68, %69, %70", __VA_ARGS__) \
  WGMMA_DEFINE_FROM_REGISTERS(160, 80, "%83, %84, %85, %86", __VA_ARGS__)

WGMMA_DEFINE_LOW_WIDTHS(bf16, "bf16.bf16")
WGMMA_DEFINE_LOW_WIDTHS(fp16, "f16.f16")

}  // namespace ptx
