"""Checks candidates against the reference, on each of the operation's trials."""

from collections.abc import Sequence
from contextlib import ExitStack, closing

from ridgepoint.catalog.loading import load_operation
from ridgepoint.device.base import OutOfMemory
from ridgepoint.device.context import Context
from ridgepoint.errors import Unsupported, require
from ridgepoint.measure.bench import Bench, deliver, footprint
from ridgepoint.measure.judge import Judge, Verdict
from ridgepoint.measure.programs import Runnable, identity, runnable_candidates, skipped
from ridgepoint.measure.worker import Progress, Row
from ridgepoint.spec.case import Case
from ridgepoint.spec.variant import LIBRARY_KINDS
from ridgepoint.store.jobs import Check
from ridgepoint.store.layout import Store

CPU_FLOPS, CPU_BYTES = 1 << 25, 1 << 22  # The largest case that the CPU executor takes.


def _try_once(
    runnable: Runnable, judge: Judge, progress: Progress, chained: bool = False
) -> Verdict:
    """Calls the candidate once on the judge's operands, and judges the result."""
    program, build, bench = runnable.program, runnable.candidate.build, judge.bench
    with progress.blaming(runnable.row):
        call = bench.call(program, build, chained=chained)
        bench.reset(program, build)
        bench.device.synchronize()
        call()
        deliver([call])
        bench.device.synchronize()
    return judge.verdict(runnable.candidate, program)


def check_runnable(runnable: Runnable, judges: Sequence[Judge], progress: Progress) -> Row:
    """Checks one candidate. It is called at least twice: first as an ordinary launch on the
    timed trial, and then as a chained launch on each other trial."""
    is_library = runnable.candidate.kind in LIBRARY_KINDS
    real, *others = (j for j in judges if j is judges[0] or j.trial.for_peers or not is_library)
    verdict = _try_once(runnable, real, progress)
    row = runnable.row | verdict.row() | {"reference_seconds": real.reference_seconds}
    for judge in () if verdict.reason else others or [real]:
        if reason := _try_once(runnable, judge, progress, chained=judge is not real).reason:
            if again := reason if judge is real else _try_once(runnable, real, progress).reason:
                reason = f"right at first, but wrong when called again: {again}"
            return row | {"status": "wrong", "reason": reason}
    return row


def check_case(job: Check, case: Case, device: Context, store: Store, progress: Progress) -> None:
    operation = load_operation(job.operation)
    work = operation.work(case, job.setting.seed)
    small = work.flops <= CPU_FLOPS and work.nbytes <= CPU_BYTES
    require(
        small or not device.card.is_cpu,
        f"too large for the CPU executor, which takes {CPU_FLOPS:,} FLOPs and {CPU_BYTES:,} bytes: "
        f"it needs {work.flops:,} and {work.nbytes:,}",
    )
    with ExitStack() as stack:
        judges, operands = [], operation.buffers(case)
        trials = operation.trials(case)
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
        for runnable in runnable_candidates(job, case, judges[0].bench, store, progress):
            try:
                require(
                    not (job.edge and runnable.candidate.key in hung), "timed out at another shape"
                )
                progress.settle(check_runnable(runnable, judges, progress))
            except Unsupported as reason:
                progress.settle(skipped(runnable.row, reason))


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
