"""The timer, held against things whose answer is known. None of these is a speed target."""

import time
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np
import pytest

from ridgepoint.catalog.floors import all_variants
from ridgepoint.device.base import View, numpy_type
from ridgepoint.measure.timing.rotation import rotation_for
from ridgepoint.measure.timing.timer import Timer, bench_for
from ridgepoint.spec.arguments import Int64, Pointer
from ridgepoint.spec.buffers import EXACT, Buffer, Role
from ridgepoint.spec.launch import Launch, Program
from ridgepoint.tables.ratios import clearly_faster
from support.lab import GEMM, gemm_case, gemm_macros, instances, unsupervised
from support.mutants import mutant

pytestmark = pytest.mark.gpu

SPIN = """
__device__ long long now() {
  long long nanoseconds;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
  return nanoseconds;
}
extern "C" __global__ void spin(int nanoseconds) {
  const long long start = now();
  for (int i = 0; i < 1 << 24 && now() - start < nanoseconds; ++i) {}
}
"""
CASE = gemm_case(16, 14336, 4096)


@pytest.fixture(scope="module")
def timer(gpu):
    for name in gpu.setting.tools.values():
        gpu.compiled(name)
    return Timer(gpu.device, gpu.setting, unsupervised())


@pytest.fixture(scope="module")
def bench(gpu):
    with closing(gpu.bench(GEMM.operands(CASE), 3)) as bench:
        bench.draw(0)
        yield bench


def times(timer, *entries):
    timer.sample(entries, "test", 31, 5)
    found = [entry.estimate("test") for entry in entries]
    return [{"time_us": e.median, "time_low_us": e.low, "time_high_us": e.high} for e in found]


def spin_entry(gpu, timer, microseconds):
    program = Program((Launch("spin", (1,), (1,), (1000 * microseconds,)),))
    return timer.timing({}, "serial", gpu.bench(()), program, gpu.build_text(SPIN))


def test_spins_of_known_length_read_true(gpu, timer):
    lengths = [10, 50, 400]
    entries = [spin_entry(gpu, timer, length) for length in lengths]
    for length, entry, found in zip(lengths, entries, times(timer, *entries), strict=True):
        assert 0 < found["time_us"] - length < 3  # What is left is the launch.
        assert found["time_us"] * entry.graph.calls >= 1000


@pytest.mark.parametrize("mode", ["serial", "chained"])
def test_a_candidate_entered_twice_ties_with_itself(gpu, timer, bench, mode):
    ours, peer = gpu.program("tma_wgmma", CASE), gpu.program("cublaslt", CASE)
    entries = [timer.timing({}, mode, bench, *program) for program in (ours, peer, ours, peer)]
    a, b, a_again, b_again = times(timer, *entries)
    for first, second in ((a, a_again), (b, b_again)):
        assert not clearly_faster(first, second) and not clearly_faster(second, first)


def test_a_slow_launcher_changes_no_time(gpu, timer, monkeypatch):
    from ridgepoint.device.driver import cuda

    (prompt,) = times(timer, spin_entry(gpu, timer, 10))
    for name in ("cuLaunchKernelEx", "cuGraphLaunch", "cuEventRecordWithFlags"):

        def late(*arguments, real=getattr(cuda, name)):  # noqa: B008
            time.sleep(0.002)
            return real(*arguments)

        monkeypatch.setattr(cuda, name, late)
    (delayed,) = times(timer, spin_entry(gpu, timer, 10))
    assert delayed["time_us"] == pytest.approx(prompt["time_us"], rel=0.01)


def test_serial_calls_never_overlap_even_where_the_launch_asks_to(gpu, timer, bench):
    program, build = gpu.program("tma_wgmma", CASE)
    calls = [bench.call(program, build, copy, chained=True) for copy in range(3)]
    assert gpu.device.timed_graph([], calls, overlap=True).overlaps
    assert not gpu.device.timed_graph([], calls, overlap=False).overlaps
    assert not timer.timing({}, "serial", bench, *gpu.program("cublaslt", CASE)).graph.overlaps


def rotating(gpu, stack, case, cache, times_the_copies=1):
    """A bench and its rotation. The further copies lengthen the lap, as `l2_multiple` does."""
    rotation = rotation_for(GEMM.work(case), GEMM.buffers(case), cache, gpu.card.l2_bytes, 3)
    more = (times_the_copies - 1) * rotation.copies
    rotation = replace(rotation, lap=rotation.lap + more, copies=rotation.copies + more)
    rotation = replace(rotation, settling=times_the_copies * rotation.settling)
    bench = bench_for(rotation, gpu.device, gpu.setting.tools["operands"], GEMM.buffers(case))
    stack.enter_context(closing(bench)).draw(0)
    return bench, rotation


@pytest.mark.parametrize(
    ("cache", "m"),
    [("cold", m) for m in (1, 2, 3, 4, 6, 8, 12, 13, 16, 64)]
    + [("resident", m) for m in (1, 2, 3, 4, 16, 64)],
)
def test_four_times_the_copies_move_no_ratio(gpu, timer, cache, m):
    case = gemm_case(m, 14336, 4096)
    programs = [
        gpu.program(variant, case, cache_hint=hint)
        for variant in ("tma_wgmma", "floor_bulk")
        for hint in ("none", "evict_first")
    ] + [gpu.program("cublaslt", case)]
    usual = rotation_for(GEMM.work(case), GEMM.buffers(case), cache, gpu.card.l2_bytes, 3)
    with ExitStack() as stack:
        # One bench serves both, so that the operands that have one copy lie at the same addresses.
        bench, longer = rotating(gpu, stack, case, cache, 4)
        rotations = (usual, longer)
        entries = [timer.timing({}, "serial", bench, *p, r) for r in rotations for p in programs]
        few, many = np.reshape([found["time_us"] for found in times(timer, *entries)], (2, -1))
    assert (many / few).max() / (many / few).min() < 1.01, (few, many)


KEEPS_SOME = """
#include <stdint.h>
extern "C" __global__ void keeps_some(const uint4* w, int64_t count, int64_t kept, unsigned* y) {
  uint64_t keep, drop;
  asm("createpolicy.fractional.L2::evict_last.b64 %0;" : "=l"(keep));
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(drop));
  unsigned mix = 0;
#pragma unroll 4
  for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    uint4 v;
    asm("ld.global.L2::cache_hint.v4.u32 {%0,%1,%2,%3}, [%4], %5;"
        : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(w + i), "l"(i < kept ? keep : drop));
    mix ^= v.x ^ v.y ^ v.z ^ v.w;
  }
  if (mix == 0x12345678) *y = mix;
}
"""


def test_no_hint_keeps_weights_in_l2(gpu, timer):
    """Three copies do let a kernel keep a tenth of each, which shows that this test can tell."""
    count, build = 14336 * 4096 // 16, gpu.build_text(KEEPS_SOME)
    programs = [
        Program(
            (
                Launch(
                    "keeps_some",
                    (264,),
                    (1024,),
                    (Pointer("w"), Int64(count), Int64(kept), Pointer("y")),
                ),
            )
        )
        for kept in (0, count // 10)
    ]
    with ExitStack() as stack:
        bench, rotation = rotating(gpu, stack, CASE, "resident")
        ways = (rotation, replace(rotation, copies=3))
        entries = [
            timer.timing({}, "serial", bench, p, build, way) for way in ways for p in programs
        ]
        plain, keeping, plain_of_3, keeping_of_3 = (t["time_us"] for t in times(timer, *entries))
    assert keeping > 0.99 * plain and keeping_of_3 < 0.98 * plain_of_3


def run_chain(gpu, chained, build=None, **params):
    """Each call's x is the bytes of the y before it, which is NaN until it is written.

    Every weight row picks one element, so y keeps four significant bits and none of its bytes is
    an e4m3 NaN. Short rings and an early release let each call start beside the one before it.
    """
    m, n, k, calls = 16, 1024, 2048, 200
    case = gemm_case(m, n, k)
    program, real_build = gpu.program("tma_wgmma", case, **params, stages=3, release_steps=99)
    links = Buffer("links", (calls + 1, m * k), "u8", Role.OUTPUT)
    random = np.random.default_rng(0)
    w = np.zeros((n, k))
    w[np.arange(n), random.permutation(k)[:n]] = random.choice([-2, -1, 0.5, 1], n)
    with closing(gpu.bench((*GEMM.operands(case), links))) as bench:
        bench.draw(0, EXACT)
        gpu.upload(bench.operands["w"].view(0), w.astype(numpy_type("e4m3")))
        bench.reset(program, real_build)
        views = bench.views(program, real_build)
        x, y, start = views["x"].buffer, views["y"].buffer, views["links"].address
        gpu.upload(View(x, start), bench.read(views["x"]))
        (launch,) = program.steps
        chain = [
            gpu.device.bind(
                launch,
                build or real_build,
                views | {"x": View(x, start + i * m * k), "y": View(y, start + (i + 1) * m * k)},
                chained and i > 0,
            )
            for i in range(calls)
        ]
        graph = gpu.device.timed_graph([], chain, overlap=chained)
        assert graph.overlaps == chained
        graph.run()
        return bench.read(views["links"])


SCHEDULES = [
    {"schedule": "data_parallel"},
    {"schedule": "data_parallel", "weights": "packed", "cluster": "1x2"},
    {"splits": 4, "exchange": "cluster"},
    {"schedule": "stream_k"},
    {"schedule": "stream_k", "reduction": "atomic"},
]


@pytest.mark.parametrize("params", SCHEDULES)
def test_a_dependent_chain_gives_the_same_bits_chained_as_serial(gpu, params):
    serial = run_chain(gpu, False, **params)
    assert np.isfinite(serial[1:].view(numpy_type("bf16")).astype(float)).all()
    assert (serial[-1] != serial[-2]).any()
    np.testing.assert_array_equal(run_chain(gpu, True, **params), serial)


@pytest.mark.parametrize("params", SCHEDULES)
def test_the_chain_notices_a_kernel_that_does_not_wait(gpu, params):
    wait = "ptx::wait_for_previous_kernel();  // x is the previous kernel's output."
    hasty = gpu.build_text(
        mutant("gemm_fp8/tma_wgmma.cu", (wait, "")),
        defines=gemm_macros(CASE) | {"ACCUMULATION": "fp32"},
        instances=instances(all_variants(GEMM)["tma_wgmma"], tile_m=16),
    )
    assert (run_chain(gpu, True, hasty, **params) != run_chain(gpu, False, **params)).any()
