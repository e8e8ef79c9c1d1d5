"""Checks candidates against the reference, on each set of values that the operation has."""

from collections.abc import Sequence
from contextlib import ExitStack, closing

from ridgepoint.device.base import Device
from ridgepoint.errors import Unsupported
from ridgepoint.measure.bench import Bench
from ridgepoint.measure.entrants import Entrant, enter, identity, skipped
from ridgepoint.measure.judge import Judge
from ridgepoint.measure.worker import Progress, Row
from ridgepoint.plan.buffers import Trial
from ridgepoint.plan.jobs import Check
from ridgepoint.plan.launch import require
from ridgepoint.plan.operation import LIBRARY_KINDS, Case, load_operation
from ridgepoint.plan.store import Store

CPU_FLOPS, CPU_BYTES = 1 << 25, 1 << 22  # The largest case that the CPU executor takes.


def check_entrant(entrant: Entrant, judges: Sequence[Judge], progress: Progress) -> Row:
    """The real-valued run is an ordinary launch, and the others are chained launches."""
    program, build = entrant.program, entrant.candidate.build
    row = entrant.row
    for judge in judges:
        if judge.trial is Trial.EXTREME and entrant.candidate.kind in LIBRARY_KINDS:
            continue
        with progress.blaming(entrant.row):
            judge.bench.reset(program, build)
            judge.bench.device.synchronize()
            judge.bench.call(program, build, chained=judge.trial is not Trial.REAL)()
            judge.bench.device.synchronize()
        verdict = judge.verdict(entrant.candidate, program)
        if judge.trial is Trial.REAL:
            row = row | verdict.row() | {"reference_seconds": judge.reference_seconds}
        if verdict.reason:
            return row | {"status": "wrong", "reason": verdict.reason}
    return row


def check_case(job: Check, case: Case, device: Device, store: Store, progress: Progress) -> None:
    operation = load_operation(job.operation)
    small = operation.flops(case) <= CPU_FLOPS and operation.useful_bytes(case) <= CPU_BYTES
    require(
        small or not device.card.is_cpu,
        f"too large for the CPU executor, which takes {CPU_FLOPS:,} FLOPs and {CPU_BYTES:,} bytes",
    )
    with ExitStack() as stack:
        judges, operands = [], operation.operands(case)
        for trial in (t for t in Trial if any(operand.values_for(t) for operand in operands)):
            bench = Bench(device, job.setting.tools["operands"], operands)
            stack.enter_context(closing(bench))
            judges.append(
                Judge(bench, operation, case, job.reference_build, job.setting.seed, trial)
            )
        # Each further timeout of one candidate would cost as long again, and say nothing new.
        hung = {row["candidate"] for row in progress.settled.values() if row["status"] == "timeout"}
        for entrant in enter(job, case, judges[0].bench, store, progress):
            try:
                require(
                    not (job.edge and entrant.candidate.key in hung), "timed out at another shape"
                )
                progress.settle(check_entrant(entrant, judges, progress))
            except Unsupported as reason:
                progress.settle(skipped(entrant.row, reason))


def run_check(job: Check, device: Device, store: Store, progress: Progress) -> None:
    for case in job.cases:
        try:
            check_case(job, case, device, store, progress)
        except Unsupported as reason:
            for candidate in job.candidates:
                row = identity(case, candidate)
                if not any(settled.startswith(row["id"]) for settled in progress.settled):
                    progress.settle(skipped(row, candidate.skipped or reason))
