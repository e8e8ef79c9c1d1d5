"""Checks candidates against the reference, on each set of values that the operation has."""

from collections.abc import Sequence
from contextlib import ExitStack, closing

from ridgepoint.device.base import OutOfMemory
from ridgepoint.device.context import Context
from ridgepoint.errors import Unsupported
from ridgepoint.measure.bench import Bench, deliver, footprint
from ridgepoint.measure.entrants import Entrant, enter, identity, skipped
from ridgepoint.measure.judge import Judge, Verdict
from ridgepoint.measure.worker import Progress, Row
from ridgepoint.plan.buffers import Trial
from ridgepoint.plan.catalog import load_operation
from ridgepoint.plan.jobs import Check
from ridgepoint.plan.launch import require
from ridgepoint.plan.operation import LIBRARY_KINDS, Case
from ridgepoint.plan.store import Store

CPU_FLOPS, CPU_BYTES = 1 << 25, 1 << 22  # The largest case that the CPU executor takes.


def _try_once(entrant: Entrant, judge: Judge, progress: Progress) -> Verdict:
    """The real-valued run is an ordinary launch, and the others are chained launches."""
    program, build, bench = entrant.program, entrant.candidate.build, judge.bench
    with progress.blaming(entrant.row):
        call = bench.call(program, build, chained=judge.trial is not Trial.REAL)
        bench.reset(program, build)
        bench.device.synchronize()
        call()
        deliver([call])
        bench.device.synchronize()
    return judge.verdict(entrant.candidate, program)


def check_entrant(entrant: Entrant, judges: Sequence[Judge], progress: Progress) -> Row:
    """Every candidate is called at least twice."""
    is_library = entrant.candidate.kind in LIBRARY_KINDS
    real, *others = (j for j in judges if not (is_library and j.trial is Trial.EXTREME))
    verdict = _try_once(entrant, real, progress)
    row = entrant.row | verdict.row() | {"reference_seconds": real.reference_seconds}
    for judge in () if verdict.reason else others or [real]:
        if reason := _try_once(entrant, judge, progress).reason:
            if again := reason if judge is real else _try_once(entrant, real, progress).reason:
                reason = f"right at first, but wrong when called again: {again}"
            return row | {"status": "wrong", "reason": reason}
    return row


def check_case(job: Check, case: Case, device: Context, store: Store, progress: Progress) -> None:
    operation = load_operation(job.operation)
    small = operation.flops(case) <= CPU_FLOPS and operation.useful_bytes(case) <= CPU_BYTES
    require(
        small or not device.card.is_cpu,
        f"too large for the CPU executor, which takes {CPU_FLOPS:,} FLOPs and {CPU_BYTES:,} bytes: "
        f"it needs {operation.flops(case):,} and {operation.useful_bytes(case):,}",
    )
    with ExitStack() as stack:
        judges, operands = [], operation.operands(case)
        trials = [t for t in Trial if t is Trial.REAL or any(o.values_for(t) for o in operands)]
        for trial in trials:
            try:
                bench = Bench(device, job.setting.tools["operands"], operands)
            except OutOfMemory:
                raise OutOfMemory(
                    len(trials) * footprint(operands), "checking this shape"
                ) from None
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


def run_check(job: Check, device: Context, store: Store, progress: Progress) -> None:
    for case in job.cases:
        try:
            check_case(job, case, device, store, progress)
        except Unsupported as reason:
            done = {r["candidate"] for r in progress.settled.values() if r["shape"] == case.shape}
            for candidate in job.candidates:
                row = identity(case, candidate)
                if candidate.key not in done:
                    progress.settle(skipped(row, candidate.skipped or reason))
