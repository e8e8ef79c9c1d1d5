"""The executor's emulations, held against the hardware: the same small cases run on both."""

from contextlib import closing

import numpy as np
import pytest

from ridgepoint.catalog.loading import load_operation
from ridgepoint.files import PACKAGE, kernels_root
from ridgepoint.spec.arguments import Pointer, TensorMap
from ridgepoint.spec.buffers import EXACT, Buffer, Role
from ridgepoint.spec.launch import Launch, Program
from support.lab import GEMM, gemm_case

PROBES = """
#include <ptx/async_copy.cuh>
#include <ptx/bulk_copy.cuh>
#include <ptx/cache.cuh>
#include <ptx/math.cuh>
#include <ptx/mbarrier.cuh>
#include <ptx/mma.cuh>

// Shows shared memory as a box copy left it.
extern "C" __global__ void box(const __grid_constant__ ptx::TensorMap map, int column, int row,
                               int bytes, uint8_t* out) {
  uint8_t* shared = ptx::dynamic_shared();
  auto* barrier = reinterpret_cast<uint64_t*>(shared + bytes);
  if (threadIdx.x == 0) {
    ptx::mbarrier_init(barrier, 1);
    ptx::fence_mbarrier_init();
    ptx::mbarrier_arrive_expecting(barrier, bytes);
    ptx::load_box(shared, map, column, row, barrier, ptx::l2_policy(false));
  }
  __syncthreads();
  ptx::mbarrier_wait(barrier, 0);
  for (int i = threadIdx.x; i < bytes; i += blockDim.x) out[i] = shared[i];
}

extern "C" __global__ void lanes(const uint32_t* in, uint32_t* out, int transposed) {
  const int lane = threadIdx.x;
  auto* shared = reinterpret_cast<uint32_t*>(ptx::dynamic_shared());
  const uint32_t pairs[4] = {in[lane], in[32 + lane], in[64 + lane], in[96 + lane]};
  ptx::store_matrices(shared + 4 * (lane * 5 % 32), pairs, transposed);
  __syncwarp();
  for (int i = lane; i < 128; i += 32) out[i] = shared[i];
  out[128 + lane] = __shfl_sync(~0u, in[lane], lane * 3, 8);
  out[160 + lane] = __shfl_up_sync(~0u, in[lane], 3, 16);
  out[192 + lane] = __shfl_down_sync(~0u, in[lane], 5, 16);
  out[224 + lane] = __shfl_xor_sync(~0u, in[lane], 9, 8);
}

extern "C" __global__ void loads(const uint4* in, uint32_t* out, int transposed) {
  const int lane = threadIdx.x;
  auto* shared = reinterpret_cast<uint4*>(ptx::dynamic_shared());
  ptx::copy_async(shared + lane, in + lane, lane != 7);
  ptx::commit_copies();
  ptx::wait_for_copies<0>();
  __syncwarp();
  uint32_t pairs[4];
  ptx::load_matrices(pairs, shared + lane * 5 % 32, transposed);
  for (int i = 0; i < 4; ++i) out[32 * i + lane] = pairs[i];
  const uint2 wide = ptx::widened(pairs[0] & 0xFEFEFEFE);  // NaNs may differ.
  out[128 + lane] = wide.x, out[160 + lane] = wide.y, out[192 + lane] = ptx::transposed(pairs[1]);
}

extern "C" __global__ void powers(const float* in, float* out) {
  out[threadIdx.x] = ptx::exp2(in[threadIdx.x]);
}
"""


def test_every_wrapper_is_emulated():
    wrappers = {file.name for file in (kernels_root() / "include" / "ptx").iterdir()}
    assert wrappers == {file.name for file in (PACKAGE / "device/executor/include/ptx").iterdir()}


def run(lab, operands, inputs, program, build):
    with closing(lab.bench(operands)) as bench:
        for name, array in inputs.items():
            lab.upload(bench.operands[name].view(0), array)
        bench.reset(program, build)
        bench.call(program, build)()
        return bench.read(bench.operands[operands[-1].name].view(0))


def probe_both(labs, launch, in_shape, out_bytes):
    data = np.random.default_rng(0).integers(1, 255, in_shape, np.uint8)
    operands = (
        Buffer("in", in_shape, "u8", Role.INPUT),
        Buffer("out", (out_bytes,), "u8", Role.OUTPUT),
    )
    on_cpu, on_gpu = (
        run(lab, operands, {"in": data}, Program((launch,)), lab.build_text(PROBES)) for lab in labs
    )
    assert len(set(on_cpu)) > 50
    np.testing.assert_array_equal(on_cpu, on_gpu)


@pytest.mark.gpu
@pytest.mark.parametrize("swizzle", [0, 32, 64, 128])
@pytest.mark.parametrize("corner", [(0, 0), (128, 13), (-16, -3)])
def test_box_copies_agree(cpu, gpu, swizzle, corner):
    box = (16, swizzle or 48)
    nbytes = box[0] * box[1]
    arguments = (TensorMap("in", box, swizzle), *corner, nbytes, Pointer("out"))
    probe_both((cpu, gpu), Launch("box", (1,), (64,), arguments, nbytes + 8), (21, 144), nbytes)


@pytest.mark.gpu
@pytest.mark.parametrize("transposed", [False, True])
def test_matrix_stores_and_shuffles_agree(cpu, gpu, transposed):
    launch = Launch("lanes", (1,), (32,), (Pointer("in"), Pointer("out"), transposed), 512)
    probe_both((cpu, gpu), launch, (512,), 1024)


@pytest.mark.gpu
@pytest.mark.parametrize("transposed", [False, True])
def test_async_copies_and_matrix_loads_agree(cpu, gpu, transposed):
    launch = Launch("loads", (1,), (32,), (Pointer("in"), Pointer("out"), transposed), 512)
    probe_both((cpu, gpu), launch, (512,), 896)


def assert_same_bits(cpu, gpu, operation, case, variant, params):
    operands = operation.buffers(case)
    with closing(cpu.bench(operands)) as source:
        source.draw(0, EXACT)
        inputs = {o.name: source.read(source.operands[o.name].view(0)) for o in operands[:-1]}
    on_cpu, on_gpu = (
        lab.run(operation, case, variant, inputs, **params)["y"] for lab in (cpu, gpu)
    )
    assert np.isfinite(on_cpu).all() and on_cpu.any()
    np.testing.assert_array_equal(on_cpu, on_gpu)


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{}, {"scaling": "block", "x_dtype": "e5m2"}])
@pytest.mark.parametrize("shape", [(1, 16, 144), (17, 144, 1040), (50, 80, 272), (129, 208, 144)])
@pytest.mark.parametrize(
    ("variant", "params"),
    [
        ("mma_sync", {}),
        ("tma_wgmma", {"stages": 2, "tile_n": 112, "cluster": "2x2"}),
        ("tma_wgmma", {"tile_m": 128, "splits": 2, "exchange": "cluster"}),
        ("tma_wgmma", {"schedule": "stream_k", "reduction": "atomic", "blocks": 3}),
        ("tma_wgmma", {"weights": "packed", "tile_n": 48}),
    ],
)
def test_tensor_core_kernels_agree_bit_for_bit_on_small_integers(
    cpu, gpu, shape, options, variant, params
):
    assert_same_bits(cpu, gpu, GEMM, gemm_case(*shape, **options), variant, params)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
@pytest.mark.parametrize("params", [{"tile_m": 32, "splits": 2}, {"tile_m": 128, "tile_n": 256}])
def test_16_bit_tensor_cores_agree_bit_for_bit_on_small_integers(cpu, gpu, dtype, params):
    lora = load_operation("lora")
    assert_same_bits(
        cpu, gpu, lora, lora.case(50, 264, 328, 24, dtype=dtype), "fused_wgmma", params
    )


@pytest.mark.gpu
def test_powers_of_two_agree_but_for_the_last_bits(cpu, gpu):
    given = np.array([-np.inf, -126.5, -126, 0, np.nan, *np.linspace(-120, 20, 27)], np.float32)
    operands = (Buffer("in", (32,), "fp32", Role.INPUT), Buffer("out", (32,), "fp32", Role.OUTPUT))
    program = Program((Launch("powers", (1,), (32,), (Pointer("in"), Pointer("out"))),))
    found = [
        run(lab, operands, {"in": given}, program, lab.build_text(PROBES)) for lab in (cpu, gpu)
    ]
    np.testing.assert_allclose(*found, rtol=2**-21)


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{}, {"dtype": "fp16", "group": 32, "zero_points": True}])
@pytest.mark.parametrize("tile_m", [16, 32, 64, 80, 96, 128, 160])
def test_wgmma_from_registers_agrees_bit_for_bit_on_small_integers(cpu, gpu, options, tile_m):
    w4 = load_operation("gemm_w4")
    assert_same_bits(
        cpu, gpu, w4, w4.case(50, 136, 416, **options), "tma_wgmma", {"tile_m": tile_m}
    )
