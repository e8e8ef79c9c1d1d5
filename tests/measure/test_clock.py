"""The timer, held against things whose answer is known. None of these is a speed target."""

import time
from contextlib import closing

import numpy as np
import pytest

from ridgepoint.catalog.floors import all_variants
from ridgepoint.device.base import View, numpy_type
from ridgepoint.measure.timing import Timer, copies_needed
from ridgepoint.spec.buffers import EXACT, Buffer, Role
from ridgepoint.spec.launch import Launch, Program
from ridgepoint.tables.rank import clearly_faster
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
    copies = copies_needed(GEMM.useful_bytes(CASE), gpu.card.l2_bytes)
    with closing(gpu.bench(GEMM.operands(CASE), copies)) as bench:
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


def test_more_copies_change_no_time(gpu, timer, bench):
    """If any weights survived a lap in L2, a longer lap would be slower. x and y fit either way."""
    with closing(gpu.bench(GEMM.operands(CASE), 4 * bench.copies)) as longer:
        longer.draw(0)
        program = gpu.program("tma_wgmma", CASE)
        a, b = times(
            timer, *(timer.timing({}, "serial", each, *program) for each in (bench, longer))
        )
    assert a["time_us"] == pytest.approx(b["time_us"], rel=0.02)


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
        defines=gemm_macros(CASE),
        instances=instances(all_variants(GEMM)["tma_wgmma"], tile_m=16),
    )
    assert (run_chain(gpu, True, hasty, **params) != run_chain(gpu, False, **params)).any()
