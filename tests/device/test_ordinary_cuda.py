"""A file as a tutorial writes it runs on the executor as it does on a card."""

from contextlib import closing

import numpy as np
import pytest

from ridgepoint.build.symbols import linked
from ridgepoint.errors import Unsupported
from ridgepoint.spec.arguments import Pointer
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.launch import Launch, Program

SOURCE = r"""
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <mma.h>
#include <cub/cub.cuh>
#include <iostream>
#include <vector>
namespace cg = cooperative_groups;
using namespace nvcuda;
using namespace std;
#define KERNEL(NAME) __global__ void __launch_bounds__(64) NAME(float* out)
#define I int(threadIdx.x)
#define OUT out[blockIdx.x * 64 + I]

extern __shared__ __align__(16) unsigned char outside[];
template <typename T>
struct Shared {
  __device__ operator T*() { extern __shared__ int words[]; return (T*)words; }
};
KERNEL(dynamic) {
  float* first = Shared<float>();
  first[I] = I + 64 * blockIdx.x;
  __syncthreads();
  OUT = reinterpret_cast<float*>(outside)[63 - I];
}
namespace outer { namespace { int unused; } namespace a::b {
extern "C" { KERNEL(in_a_namespace) { OUT = 3; } }
} }
KERNEL(by_arch) {
#if defined(__CUDACC__) && __CUDA_ARCH__ >= 800
  OUT = 1;
#else
  OUT = 2;
#endif
}
KERNEL(groups) {
  cg::thread_block_tile<8, cg::thread_block> tile = cg::tiled_partition<8>(cg::this_thread_block());
  OUT = cg::reduce(tile, I, cg::greater<int>()) + 100 * cg::exclusive_scan(tile, 1) +
        1000 * tile.meta_group_rank() + 10000 * tile.ballot(I % 8 == 1);
}
KERNEL(votes) {
  asm volatile(""
               ::: "memory");
  OUT = __popc(__ballot_sync(~0u, I < 40)) + 100 * __syncthreads_count(I % 2) +
        10000 * __all_sync(~0u, I < 40) + 20000 * __syncthreads_or(I == 63);
}
KERNEL(lanes) { OUT = __reduce_add_sync(~0u, I) + 10000 * __ffs(__match_any_sync(~0u, I / 4)); }
KERNEL(intrinsics) {
  const float odd = __hfma(half(2.f), half(I), half(1.f));
  __stcs(&OUT, __dp4a(0x01FF0203, 0x01010101, __clz(I)) + odd);
  OUT = __ldcg(&OUT) + __float2int_rn(2.5f) + __saturatef(-1.f);
}
KERNEL(with_cub) {
  __shared__ cub::BlockReduce<int, 64>::TempStorage reducing;
  __shared__ cub::BlockScan<int, 64>::TempStorage scanning;
  int sum;
  cub::BlockScan<int, 64>(scanning).InclusiveSum(I, sum);
  const int most = cub::BlockReduce<int, 64>(reducing).Reduce(I, cuda::maximum<>{}, 50);
  OUT = I ? sum : most;
}
KERNEL(tensor_cores) {
  __shared__ __align__(32) half a[16 * 24], b[16 * 16];
  __shared__ __align__(32) float c[16 * 16];
  for (int i = I; i < 256; i += 64) a[i / 16 * 24 + i % 16] = i % 7, b[i] = i % 5;
  __syncthreads();
  if (I < 32) {
    wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> x;
    wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::col_major> w;
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> sums;
    wmma::fill_fragment(sums, 1.f);
    wmma::load_matrix_sync(x, a, 24);
    wmma::load_matrix_sync(w, b, 16);
    wmma::mma_sync(sums, x, w, sums);
    for (int i = 0; i < sums.num_elements; ++i) sums.x[i] *= 2;
    wmma::store_matrix_sync(c, sums, 16, wmma::mem_row_major);
  }
  __syncthreads();
  OUT = c[2 * (blockIdx.x * 64 + I) + 1];
}
__device__ __noinline__ int rank_in(cg::coalesced_group group) { return group.thread_rank(); }
KERNEL(with_coalesced) { OUT = rank_in(cg::coalesced_threads()); }
__device__ unsigned lane() { unsigned n; asm("mov.u32 %0, %%laneid; // ) {" : "=r"(n)); return n; }
KERNEL(with_ptx) { OUT = lane(); } KERNEL(with_unknown) { OUT = __popc(__activemask()); }

int main() {
  vector<float> host(128);
  float* out;
  cudaMalloc(&out, 512);
  votes<<<2, 64>>>(out);
  cudaMemcpy(host.data(), out, 512, cudaMemcpyDeviceToHost);
  cout << host[0] << " <<<done>>> (}" << endl;
}
"""
PLACE = np.arange(128)
THREAD, TILE = PLACE % 64, np.arange(256).reshape(16, 16)
EXPECTED = {
    "dynamic": PLACE // 64 * 64 + 63 - THREAD,
    "in_a_namespace": np.full(128, 3),
    "by_arch": np.ones(128),
    "groups": (THREAD | 7) + 100 * (THREAD % 8) + 1000 * (THREAD // 8) + 20000,
    "votes": np.where(THREAD < 32, 10032, 8) + 3200 + 20000,
    "lanes": np.where(THREAD < 32, 496, 1520) + 10000 * (THREAD % 32 // 4 * 4 + 1),
    "intrinsics": [5 + 32 - int(i).bit_length() + 2 * i + 1 + 2 for i in THREAD],
    "with_cub": np.where(THREAD, THREAD * (THREAD + 1) // 2, 49),
    "tensor_cores": 2 * (1 + (TILE % 7) @ (TILE % 5).T).reshape(-1)[1::2],
}


def run(lab, kernel):
    build = lab.build_text(SOURCE)
    program = Program((Launch(kernel, (2,), (64,), (Pointer("out"),), shared_bytes=256),))
    with closing(lab.bench([Buffer("out", (128,), "fp32", Role.OUTPUT)])) as bench:
        bench.call(linked(program, lab.result(build), False)[0], build)()
        return bench.read(bench.operands["out"].view(0))


@pytest.mark.parametrize("kernel", EXPECTED)
def test_what_is_common_runs_whatever_else_the_file_holds(lab, kernel):
    np.testing.assert_array_equal(run(lab, kernel), EXPECTED[kernel])


@pytest.mark.parametrize(
    ("kernel", "reason"),
    [("with_ptx", "inline PTX"), ("with_unknown", "__activemask"), ("with_coalesced", "coalesced")],
)
def test_a_kernel_is_skipped_for_what_it_uses_itself(cpu, kernel, reason):
    with pytest.raises(Unsupported, match=reason):
        run(cpu, kernel)
