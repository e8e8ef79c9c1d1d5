// A peer: one of CUTLASS's Hopper GEMMs behind a host launcher. peers.py chooses it with macros.

// CUTLASS 4.2's Stream-K scheduler does not compile with dependent launch. Its memset would
// break the chain anyway.
#define PASTE(A, B) A##B
#define HAS_MEMSET(NAME) PASTE(HAS_MEMSET_, NAME)
#define HAS_MEMSET_stream_k_128x128x128 1
#if !HAS_MEMSET(KERNEL)
#define CUTLASS_ENABLE_GDC_FOR_SM90 1
#endif

#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

// This one has to follow those.
#include <cutlass/gemm/device/gemm_universal_adapter.h>

#include <stdexcept>

struct Call {
  void *x, *w, *y;
  float *x_scale, *w_scale;
  int64_t m, n, k, multiprocessors;
};

namespace {
namespace gemm = cutlass::gemm;
namespace fusion = cutlass::epilogue::fusion;
using cute::conditional_t;
using cute::Int;
using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;

using e4m3 = cutlass::float_e4m3_t;
using e5m2 = cutlass::float_e5m2_t;
using bf16 = cutlass::bfloat16_t;
using fp16 = cutlass::half_t;
enum Scaling { tensor, block };
enum Accumulation { fp32, fast };
constexpr bool kBlock = SCALING == block, kFast = ACCUMULATION == fast;

// Swapped, it computes y^T = w x^T, so that the weights take the tile's 64 rows.
struct Choice {
  int m, n, k, cluster_n;
  bool swapped, splits_k;
};
constexpr Choice pingpong_64x128x128{64, 128, 128, 2, false, false};
constexpr Choice swapped_64x16x256{64, 16, 256, 1, true, false};
constexpr Choice swapped_64x64x256{64, 64, 256, 1, true, false};
constexpr Choice cooperative_128x128x128{128, 128, 128, 2, false, false};
constexpr Choice stream_k_128x128x128{128, 128, 128, 1, false, true};
constexpr Choice kChoice = KERNEL;
constexpr bool kSwapped = kChoice.swapped;

// With block scales, a tile is one scale block deep, and holds whole blocks of weight rows.
constexpr int kRows = kBlock && kSwapped ? 128 : kChoice.m;
constexpr bool kPingpong = kRows == 64;
using TileShape = cute::Shape<Int<kRows>, Int<kChoice.n>, Int<kBlock ? 128 : kChoice.k>>;
using Cluster = cute::Shape<Int<1>, Int<kChoice.cluster_n>, Int<1>>;
using A = conditional_t<kSwapped, W_DTYPE, X_DTYPE>;
using B = conditional_t<kSwapped, X_DTYPE, W_DTYPE>;
using D = OUT_DTYPE;
using LayoutD = conditional_t<kSwapped, ColumnMajor, RowMajor>;

constexpr auto kAlongK = cute::GMMA::Major::K, kAlongRows = cute::GMMA::Major::MN;
using Scales =
    conditional_t<kSwapped,
                  cutlass::detail::Sm90BlockwiseScaleConfig<128, 1, 128, kAlongK, kAlongRows>,
                  cutlass::detail::Sm90BlockwiseScaleConfig<1, 128, 128, kAlongRows, kAlongK>>;

using TimesBothScales = fusion::Sm90EVT<
    fusion::Sm90Compute<cutlass::multiplies, D, float, cutlass::FloatRoundStyle::round_to_nearest>,
    fusion::Sm90ScalarBroadcast<float, cute::Stride<Int<0>, Int<0>, Int<0>>, 2>,
    fusion::Sm90AccFetch>;

using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, TileShape, Cluster,
    cutlass::epilogue::collective::EpilogueTileAuto, float, float, void, LayoutD, 8, D, LayoutD, 8,
    conditional_t<kPingpong, cutlass::epilogue::TmaWarpSpecialized,
                  cutlass::epilogue::TmaWarpSpecializedCooperative>,
    TimesBothScales>::CollectiveOp;

template <typename ForBlock, typename ForFast, typename Otherwise>
using Pick = conditional_t<kBlock, ForBlock, conditional_t<kFast, ForFast, Otherwise>>;
using Schedule = conditional_t<kPingpong,
                               Pick<gemm::KernelTmaWarpSpecializedPingpongFP8Blockwise,
                                    gemm::KernelTmaWarpSpecializedPingpongFP8FastAccum,
                                    gemm::KernelTmaWarpSpecializedPingpong>,
                               Pick<gemm::KernelTmaWarpSpecializedCooperativeFP8Blockwise,
                                    gemm::KernelTmaWarpSpecializedCooperativeFP8FastAccum,
                                    gemm::KernelTmaWarpSpecializedCooperative>>;

using Mainloop = gemm::collective::CollectiveBuilder<
    cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, A,
    conditional_t<kBlock, cute::tuple<RowMajor, Scales::LayoutSFA>, RowMajor>, 16, B,
    conditional_t<kBlock, cute::tuple<ColumnMajor, Scales::LayoutSFB>, ColumnMajor>, 16, float,
    TileShape, Cluster, gemm::collective::StageCountAutoCarveout<sizeof(Epilogue::SharedStorage)>,
    Schedule>::CollectiveOp;

using Gemm = gemm::device::GemmUniversalAdapter<gemm::kernel::GemmUniversal<
    cute::Shape<int, int, int, int>, Mainloop, Epilogue,
    conditional_t<kChoice.splits_k, gemm::StreamKScheduler, gemm::PersistentScheduler>>>;

// A template, so that the branches for other choices are not compiled.
template <typename Arguments>
void describe(Arguments& arguments, const Call& call) {
  const int rows = kSwapped ? call.n : call.m, columns = kSwapped ? call.m : call.n;
  arguments.mode = gemm::GemmUniversalMode::kGemm;
  arguments.problem_shape = {rows, columns, static_cast<int>(call.k), 1};
  arguments.hw_info.sm_count = call.multiprocessors;

  auto& loop = arguments.mainloop;
  loop.ptr_A = static_cast<A*>(kSwapped ? call.w : call.x);
  loop.ptr_B = static_cast<B*>(kSwapped ? call.x : call.w);
  cute::get<0>(loop.dA) = cute::get<0>(loop.dB) = call.k;
  arguments.epilogue.ptr_D = static_cast<D*>(call.y);
  cute::get<kSwapped>(arguments.epilogue.dD) = call.n;
  if constexpr (kBlock) {
    loop.ptr_SFA = kSwapped ? call.w_scale : call.x_scale;
    loop.ptr_SFB = kSwapped ? call.x_scale : call.w_scale;
    loop.layout_SFA = Scales::tile_atom_to_shape_SFA(arguments.problem_shape);
    loop.layout_SFB = Scales::tile_atom_to_shape_SFB(arguments.problem_shape);
    arguments.epilogue.thread = {{{1, 1}}, {}, {}};
  } else {
    arguments.epilogue.thread = {{{}, {call.x_scale, call.w_scale}}, {}, {}};
    // It refuses to move its sums to FP32 more often than once a tile.
    if constexpr (!kFast) loop.mma_promotion_interval = kChoice.k / 32;
  }
  if constexpr (kChoice.splits_k) {
    arguments.scheduler.decomposition_mode =
        decltype(arguments.scheduler.decomposition_mode)::StreamK;
  }
}

}  // namespace

// Returns why CUTLASS does not take the problem, or null. For Stream-K, `initialize` enqueues the
// memset of its counters.
const char* multiply(void* x, void* w, void* y, float* x_scale, float* w_scale, void* workspace,
                     int m, int n, int k, size_t workspace_bytes, int multiprocessors, bool chained,
                     cudaStream_t stream) {
  Gemm::Arguments arguments{};
  describe(arguments, {x, w, y, x_scale, w_scale, m, n, k, multiprocessors});
  if (Gemm::get_workspace_size(arguments) > workspace_bytes) return "too little workspace";
  cutlass::Status status = Gemm::can_implement(arguments);
  if (status != cutlass::Status::kSuccess) return cutlassGetStatusString(status);

  Gemm gemm;
  status = gemm.initialize(arguments, workspace, stream);
  if (status == cutlass::Status::kSuccess) {
    status = gemm.run(stream, nullptr, chained && !kChoice.splits_k);
  }
  if (status != cutlass::Status::kSuccess) throw std::runtime_error(cutlassGetStatusString(status));
  return nullptr;
}
