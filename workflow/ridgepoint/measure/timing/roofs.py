"""Measures the card's limits, with the same timer as the races."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ridgepoint.catalog.floors import bulk_floor, vector_floor
from ridgepoint.config.models import LEAST_L2_MULTIPLE, Mode
from ridgepoint.errors import Unsupported
from ridgepoint.measure.bench import Bench
from ridgepoint.measure.library import library_choices
from ridgepoint.measure.programs import skipped
from ridgepoint.measure.timing.race import timing_columns
from ridgepoint.measure.timing.rotation import Rotation, rotation_for
from ridgepoint.measure.timing.timer import Timer
from ridgepoint.measure.worker import Progress, Row
from ridgepoint.plan.space import parameter_sets
from ridgepoint.spec.arguments import Int64, Pointer
from ridgepoint.spec.buffers import Buffer, Distribution, Law, Role
from ridgepoint.spec.case import Case
from ridgepoint.spec.launch import Launch, Matmul, Program
from ridgepoint.spec.operation import Work
from ridgepoint.store.jobs import Roofs

if TYPE_CHECKING:
    from ridgepoint.device.gpu import Gpu

NORMAL = Distribution(Law.NORMAL, 0, 1)
ROUNDS, BUDGET_S = 7, 0.5
CLOSE = 1.03  # After one sample, only programs within this factor of the fastest stay.
STREAM_BYTES = 2 << 30
BURST_BYTES = 64 << 20  # A chain of short reads is faster than one long read.
# Samples back to back would reach the power limit, which a race of lighter kernels does not.
REST_S = 0.03
GEMM_WIDTH, GEMM_DEPTH, GEMM_ALGORITHMS = 4096, 8192, 4


@dataclass(frozen=True)
class Roof:
    """One way to reach a limit of the card. Each of `programs`, given with its build, does `amount`
    bytes or FLOPs, and the fastest of all ways sets the roof. With a `chain`, its calls overlap,
    and take their copies as a race's do."""

    operands: tuple[Buffer, ...]
    programs: list[tuple[Program, str | None]]
    amount: int
    unit: str
    chain: Rotation | None = None


def _read(job: Roofs, nbytes: int) -> Roof:
    operands = (Buffer("source", (nbytes // 4,), "fp32", Role.CONSTANT, NORMAL),)
    floors = [floor(lambda _: operands) for floor in (vector_floor, bulk_floor)]
    programs: list[tuple[Program, str | None]] = [
        (floor.program(Case({}, {}), params, job.setting.card), job.builds[floor.name])
        for floor in floors
        if floor.name in job.builds
        for params in parameter_sets(floor)
    ]
    return Roof(operands, programs, nbytes, "GB/s")


def _chained_read(job: Roofs) -> Roof:
    roof, l2_bytes = _read(job, BURST_BYTES), job.setting.card.l2_bytes
    work = Work(roof.operands, 0)
    return replace(
        roof, chain=rotation_for(work, roof.operands, "cold", l2_bytes, LEAST_L2_MULTIPLE)
    )


def _copy(job: Roofs) -> Roof:
    shape, pieces = (STREAM_BYTES // 8,), STREAM_BYTES // 32
    operands = (
        Buffer("a", shape, "fp32", Role.INPUT, NORMAL),
        Buffer("b", shape, "fp32", Role.OUTPUT),
    )
    arguments = (Pointer("a"), Pointer("b"), Int64(pieces))
    launches = [Launch("copy", (pieces // n,), (n,), arguments) for n in (128, 256, 512)]
    return Roof(
        operands, [(Program((x,)), job.builds["roofs"]) for x in launches], STREAM_BYTES, "GB/s"
    )


def _fp32(job: Roofs) -> Roof:
    blocks, threads, rounds, chains = 16 * job.setting.card.multiprocessors, 256, 4096, 16
    shape = (blocks * threads,)
    operands = (
        Buffer("a", shape, "fp32", Role.INPUT, NORMAL),
        Buffer("b", shape, "fp32", Role.OUTPUT),
    )
    launch = Launch("multiply_add", (blocks,), (threads,), (Pointer("a"), Pointer("b"), rounds))
    flops = 2 * chains * rounds * blocks * threads
    return Roof(operands, [(Program((launch,)), job.builds["roofs"])], flops, "TFLOP/s")


def _tensor(job: Roofs, dtype: str, out_dtype: str) -> Roof:
    """A GEMM whose tiles fill whole waves, and that is short enough to be a burst."""
    height = 32 * job.setting.card.multiprocessors
    sizes = {"x": height, "w": GEMM_WIDTH}
    inputs = (Buffer(n, (size, GEMM_DEPTH), dtype, Role.INPUT, NORMAL) for n, size in sizes.items())
    workspace = Buffer("workspace", (128 << 20,), "u8", Role.SCRATCH)
    step = Matmul("x", "w", "y", workspace.name, fast_accumulation=dtype == "e4m3")
    operands = (*inputs, Buffer("y", (height, GEMM_WIDTH), out_dtype, Role.OUTPUT))
    flops = 2 * height * GEMM_WIDTH * GEMM_DEPTH
    return Roof(operands, [(Program((step,), (workspace,)), None)], flops, "TFLOP/s")


def _launch(job: Roofs) -> Roof:
    return Roof((), [(Program((Launch("empty", (1,), (32,), ()),)), job.builds["roofs"])], 0, "us")


ROOFS: dict[str, Callable[[Roofs], list[Roof]]] = {
    "launch": lambda job: [_launch(job)],
    "read": lambda job: [_read(job, STREAM_BYTES), _chained_read(job)],
    "copy": lambda job: [_copy(job)],
    "fp32": lambda job: [_fp32(job)],
    "fp8": lambda job: [_tensor(job, "e4m3", "bf16")],
    "fp16": lambda job: [_tensor(job, dtype, dtype) for dtype in ("fp16", "bf16")],
}


def _measure(row: Row, roof: Roof, job: Roofs, gpu: "Gpu", timer: Timer) -> Row:
    mode: Mode = "chained" if roof.chain else "serial"
    copies = roof.chain.copies if roof.chain else 1
    with closing(Bench(gpu, job.setting.tools["operands"], roof.operands, copies)) as bench:
        bench.draw(job.setting.seed)
        timings = [
            timer.timing(row, mode, bench, chosen, build, roof.chain)
            for program, build in roof.programs
            for chosen, _ in library_choices(program, bench)[:GEMM_ALGORITHMS]
        ]
        rest_s = REST_S if roof.unit == "TFLOP/s" else 0
        if not rest_s:
            fastest = min(timing.first_us for timing in timings)
            timings = [timing for timing in timings if timing.first_us <= CLOSE * fastest]
        timer.sample(timings, "sweep", ROUNDS, BUDGET_S, rest_s=rest_s)
        best = min(timings, key=lambda timing: timing.estimate("sweep").median)
    columns = timing_columns(best)
    per_us = roof.amount / columns["time_us"]
    value = {"GB/s": per_us / 1e3, "TFLOP/s": per_us / 1e6, "us": columns["time_us"]}[roof.unit]
    return row | columns | {"status": "ok", "reason": "", "value": value}


def run_roofs(job: Roofs, gpu: "Gpu", progress: Progress) -> None:
    # A declared card lacks its sizes.
    job = replace(job, setting=replace(job.setting, card=gpu.card))
    timer = Timer(gpu, job.setting, progress)
    for name, describe in ROOFS.items():
        ways = describe(job)
        row = {"id": name, "roof": name, "unit": ways[0].unit}
        if name in progress.settled:
            continue
        try:
            measured = (_measure(row, way, job, gpu, timer) for way in ways)
            progress.settle(max(measured, key=lambda each: each["value"]))
        except Unsupported as reason:
            progress.settle(skipped(row, reason))
