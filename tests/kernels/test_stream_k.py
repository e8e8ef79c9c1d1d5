"""Stream-K needs no memset: what has to hold for that to be true."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ridgepoint.device.base import View
from ridgepoint.measure.checking.judge import Judge
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.store.jobs import Candidate
from support.lab import GEMM, RIGHT, gemm_case

CASE = gemm_case(20, 400, 2304)
STREAM_K = {"schedule": "stream_k", "tile_m": 32, "tile_n": 128, "cluster": "1x1", "blocks": 11}
DETERMINISTIC = [
    STREAM_K,
    {"splits": 5, "exchange": "cluster"},
    {"splits": 5, "exchange": "workspace"},
]


def output(bench):
    return bench.read(bench.operands["y"].view(0)).view(np.uint16)


def assert_right(judge, program, build):
    assert judge.verdict(Candidate("", "own", {}, "", build), program).reason == ""


@given(st.integers(1, 2**31 - 1), st.integers(0, 2**31 - 1))
def test_division_by_multiplication_is_exact(value, n):
    found = sys.modules["ridgepoint_kernels.gemm_pipeline.structs"].divisor(value)
    multiplier, shift = found.multiplier - 2**32, found.shift
    assert -(2**31) <= multiplier < 0
    for numerator in (n, n // value * value, max(0, n // value * value - 1)):
        assert numerator * (multiplier + 2**32) >> shift == numerator // value


def results_in_many_orders(cpu, params):
    program, build = cpu.program("tma_wgmma", CASE, **params)
    for seed in range(8):
        with closing(cpu.bench(GEMM.operands(CASE), device=cpu.cpu(seed))) as bench:
            judge = Judge(bench, GEMM, CASE, None, seed=0)
            bench.reset(program, build)
            bench.call(program, build, chained=True)()
            assert_right(judge, program, build)
            workspace = bench.views(program, build).get("partials")
            yield output(bench).tobytes(), workspace and bench.read(workspace).tobytes()


@pytest.mark.parametrize("params", DETERMINISTIC)
def test_any_order_of_blocks_gives_the_same_bits(cpu, params):
    outputs, workspaces = map(set, zip(*results_in_many_orders(cpu, params), strict=True))
    assert len(outputs) == 1
    # In Stream-K a block that finds itself last leaves its slot alone, so both ways were taken.
    assert (len(workspaces) > 1) == (params is STREAM_K)


def test_the_order_of_adding_does_not_depend_on_who_comes_last(cpu):
    """Three parts of 2^24, 1 and -2^24 sum to 0 in the order of k, and to 1 if the 1 comes last."""
    case = gemm_case(1, 16, 384, scaling="block", x_dtype="e5m2", out_dtype="fp16")
    program, build = cpu.program("tma_wgmma", case, splits=3, exchange="workspace")
    for seed in range(12):
        with closing(cpu.bench(GEMM.operands(case), device=cpu.cpu(seed))) as bench:
            views = bench.views(program, build)
            given = {
                "x": np.ones((1, 384)),
                "w": np.ones((16, 384)),
                "x_scale": np.full((3, 4), 1 / 128),
            }
            for name, values in (given | {"w_scale": np.array([2**24, 1, -(2**24), 0])}).items():
                cpu.upload(views[name], values.astype(bench.read(views[name]).dtype))
            bench.reset(program, build)
            bench.call(program, build)()
            assert not bench.read(views["y"]).any()


@pytest.mark.parametrize("reduction", ["deterministic", "atomic"])
def test_different_shapes_follow_each_other_on_one_workspace(lab, reduction):
    buffers = (
        Buffer("partials", (1 << 22,), "u8", Role.STATE),
        Buffer("counters", (4096,), "u8", Role.STATE),
    )
    with ExitStack() as stack:
        owner = stack.enter_context(closing(lab.bench(buffers)))
        addresses = {
            name: allocation.view(0).address for name, allocation in owner.operands.items()
        }
        for buffer in buffers:
            lab.device.fill(addresses[buffer.name], buffer.nbytes, 0)
        calls, judged = [], []
        for shape in [(20, 400, 2304), (3, 128, 4096), (70, 272, 1040), (20, 400, 2304)]:
            case = gemm_case(*shape)
            program, build = lab.program("tma_wgmma", case, **STREAM_K, reduction=reduction)
            bench = stack.enter_context(closing(lab.bench(GEMM.operands(case))))
            judged.append(Judge(bench, GEMM, case, None, seed=len(calls)))
            bare = replace(program, buffers=())
            shared = {b.name: View(b, addresses[b.name]) for b in program.buffers}
            assert shared.keys() == addresses.keys()
            calls.append(
                lab.device.bind(*program.steps, build, bench.views(bare, build) | shared, True)
            )
        for call in calls:
            call()
        for judge in judged:
            assert_right(judge, bare, build)
        assert not owner.read(owner.operands["counters"].view(0)).any()


def test_more_blocks_than_can_be_resident(lab):
    case = gemm_case(8, 256, 4096) if lab.card.is_cpu else gemm_case(8, 4096, 16384)
    blocks = 5 * lab.card.multiprocessors
    program, build = lab.program("tma_wgmma", case, **STREAM_K | {"blocks": blocks})
    assert program.steps[0].grid[0] >= 4 * lab.card.multiprocessors
    with closing(lab.bench(GEMM.operands(case))) as bench:
        judge = Judge(bench, GEMM, case, None, seed=0)
        bench.reset(program, build)
        bench.call(program, build)()
        assert_right(judge, program, build)


@pytest.mark.gpu
@pytest.mark.parametrize(("counters", "nodes"), [("self_resetting", 1), ("memset", 2)])
def test_a_call_is_one_graph_node_unless_a_memset_is_asked_for(gpu, counters, nodes):
    from ridgepoint.device.driver import checked, cuda

    program, build = gpu.program("tma_wgmma", CASE, **STREAM_K, counters=counters)
    with closing(gpu.bench(GEMM.operands(CASE))) as bench:
        call, stream = bench.call(program, build), gpu.device.queue
        checked(cuda.cuStreamBeginCapture(stream, cuda.CUstreamCaptureMode(0)))
        call()
        graph = checked(cuda.cuStreamEndCapture(stream))
    assert checked(cuda.cuGraphGetNodes(graph))[1] == nodes


@pytest.mark.gpu
def test_ten_thousand_replays_with_changing_inputs(gpu):
    program, build = gpu.program("tma_wgmma", CASE, **STREAM_K)
    with closing(gpu.bench(GEMM.operands(CASE))) as bench:
        judge = Judge(bench, GEMM, CASE, None, seed=0)
        bench.reset(program, build)
        graph = gpu.device.timed_graph([], [bench.call(program, build)], overlap=False)
        graph.run()
        assert_right(judge, program, build)
        x_view = bench.operands["x"].view(0)
        x, y, random = bench.read(x_view), output(bench), np.random.default_rng(0)
        for _ in range(10_000):
            order = random.permutation(len(x))  # The rows of y follow those of x, bit for bit.
            gpu.upload(x_view, x[order])
            graph.run()
            assert (output(bench) == y[order]).all()


@pytest.mark.gpu
def test_two_streams_with_a_workspace_each(gpu):
    from ridgepoint.device.gpu import Gpu

    program, build = gpu.program("tma_wgmma", CASE, **STREAM_K)
    benches = [gpu.bench(GEMM.operands(CASE), device=Gpu(gpu.card, gpu.store, 0)) for _ in range(2)]
    judges = [Judge(bench, GEMM, CASE, None, seed) for seed, bench in enumerate(benches)]
    graphs = []
    for bench in benches:
        bench.reset(program, build)
        graphs.append(
            bench.device.timed_graph([], [bench.call(program, build)] * 1000, overlap=False)
        )
    for graph in 5 * graphs:
        graph.enqueue()
    for judge in judges:
        assert_right(judge, program, build)


SANITIZED = """
import sys
from pathlib import Path
from ridgepoint.device.probe import find_devices
from support.lab import GEMM, Lab, gemm_case
lab, case = Lab(find_devices("auto")[0].card, Path(sys.argv[1])), gemm_case(20, 400, 2304)
bench = lab.bench(GEMM.operands(case))
bench.draw(0)
for params in {}:
    program, build = lab.program("tma_wgmma", case, **params)
    bench.reset(program, build)
    bench.call(program, build)()
    lab.device.synchronize()
print("all ran")
"""


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_compute_sanitizer_finds_nothing(gpu, tool):
    gpu.program("tma_wgmma", CASE)
    lapping = [  # In each, a producer has to wait for the consumers.
        {"stages": 2, "schedule": "data_parallel", "cluster": "1x2"},
        {"stages": 2, "splits": 2, "exchange": "cluster"},
        {"stages": 2, "splits": 2, "exchange": "cluster", "tile_m": 128},
    ]
    script = SANITIZED.format([*DETERMINISTIC, *lapping, STREAM_K | {"reduction": "atomic"}])
    options = ["--tool", tool, "--error-exitcode", "1", "--target-processes", "application-only"]
    options += ["--report-api-errors", "no"]  # Asking for a kernel's parameters ends on an error.
    done = subprocess.run(
        ["compute-sanitizer", *options, sys.executable, "-c", script, gpu.store.root],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0 and "all ran" in done.stdout, (
        done.stdout[-3000:] + done.stderr[-1000:]
    )


@pytest.mark.parametrize(("rows", "blocks", "runs"), [(3, 6, 3), (4, 6, 2), (3, 7, 1)])
def test_rows_of_tiles_stream_in_step_where_the_blocks_divide_among_them(lab, rows, blocks, runs):
    params = STREAM_K | {"tile_m": 16, "tile_n": 16, "blocks": blocks, "stream_waves": 1}
    shape = (16 * rows - 1, 16 * 5, 1024)
    program, _ = lab.program("tma_wgmma", gemm_case(*shape), **params)
    schedule = program.steps[0].arguments[1].schedule
    assert (schedule.runs, schedule.pieces) == (runs, blocks)
    assert 0 < schedule.runs * schedule.run_tiles.value == schedule.split_tiles < schedule.tiles
    assert lab.outcomes(shape, "tma_wgmma", params) == RIGHT
