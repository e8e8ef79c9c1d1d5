"""Checks candidates against the reference, on each of the operation's trials."""

from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import cache

from ridgepoint.catalog.loading import load_operation
from ridgepoint.device.base import OutOfMemory
from ridgepoint.device.context import Context
from ridgepoint.errors import OperationMistake, Unsupported, UserError, require
from ridgepoint.measure import stress
from ridgepoint.measure.bench import OTHER_POISON, POISON, Bench, deliver, footprint
from ridgepoint.measure.blind_spots import weakness_of
from ridgepoint.measure.floor_memory import floor_memory
from ridgepoint.measure.judge import Judge, Verdict
from ridgepoint.measure.kept_arrays import references_of
from ridgepoint.measure.notes import FAILS_ON_EXTREMES, LESS_PRECISE, WEAK_CHECK, with_notes
from ridgepoint.measure.programs import Runnable, identity, runnable_candidates, skipped, unjudged
from ridgepoint.measure.worker import ASIDE, Progress, Row
from ridgepoint.spec.case import Case
from ridgepoint.spec.variant import LIBRARY_KINDS
from ridgepoint.store.jobs import Check
from ridgepoint.store.layout import Store

CPU_FLOPS, CPU_BYTES = 1 << 25, 1 << 22  # The largest case that the CPU executor takes.


def _try_once(
    runnable: Runnable,
    judge: Judge,
    progress: Progress,
    chained: bool = False,
    narrow: bool = False,
    poison: int = POISON,
) -> Verdict:
    """Calls the candidate once on the judge's operands, and judges the result."""
    program, build, bench = runnable.program, runnable.candidate.build, judge.bench
    with progress.blaming(runnable.row):
        call = bench.call(program, build, chained=chained)
        bench.reset(program, build, poison)
        bench.device.synchronize()
        call()
        deliver([call])
        bench.device.synchronize()
    return judge.verdict(runnable.candidate, program, narrow=narrow)


def _stress_failure(
    runnable: Runnable, judges: Sequence[Judge], progress: Progress, narrow: bool
) -> str:
    """The first failure on large, tiny or extreme values. A crash there is blamed on an aside, so
    that the candidate keeps its row."""
    for judge in judges if runnable.candidate.kind != "floor" else ():
        aside = {"id": f"{runnable.row['id']} on {judge.trial.name}", ASIDE: True}
        if failed := progress.settled.get(str(aside["id"])):
            return f"on {judge.trial.name}, {failed['status']}: {failed['reason']}"
        if reason := _try_once(replace(runnable, row=aside), judge, progress, narrow=narrow).reason:
            return reason if reason.startswith("on ") else f"on {judge.trial.name}, {reason}"
    return ""


def check_runnable(
    runnable: Runnable, judges: Sequence[Judge], progress: Progress, stressing: Sequence[Judge] = ()
) -> Row:
    """Checks one candidate. It is called at least twice: first as an ordinary launch on the
    timed trial, and then as a chained launch on each other trial."""
    is_library = runnable.candidate.kind in LIBRARY_KINDS
    real, *others = (j for j in judges if j is judges[0] or j.trial.for_peers or not is_library)
    verdict = _try_once(runnable, real, progress)
    row = runnable.row | verdict.row() | {"reference_seconds": real.reference_seconds}
    if verdict.reason:
        return row
    lost = verdict.lost_precision
    for judge in others or [real]:
        further = _try_once(runnable, judge, progress, judge is not real, poison=OTHER_POISON)
        if reason := further.reason:
            if again := reason if judge is real else _try_once(runnable, real, progress).reason:
                reason = f"right at first, but wrong when called again: {again}"
            return row | {"status": "wrong", "reason": reason}
        lost = lost or further.lost_precision
    failure = _stress_failure(runnable, stressing, progress, narrow=bool(lost))
    return with_notes(row, {LESS_PRECISE: lost, FAILS_ON_EXTREMES: failure})


def check_case(job: Check, case: Case, device: Context, store: Store, progress: Progress) -> None:
    operation, seed = load_operation(job.operation), job.setting.seed
    work, operands, trials = (
        operation.work(case, seed),
        operation.buffers(case),
        operation.trials(case),
    )
    small = work.flops <= CPU_FLOPS and work.nbytes <= CPU_BYTES
    require(
        small or not device.card.is_cpu,
        f"too large for the CPU executor, which takes {CPU_FLOPS:,} FLOPs and {CPU_BYTES:,} bytes: "
        f"it needs {work.flops:,} and {work.nbytes:,}",
    )
    kept, floors = references_of(job, store, progress), floor_memory(job, operation, case, store)
    passed_floors = floors.recall()
    with ExitStack() as stack:

        def new_bench() -> Bench:
            try:
                return stack.enter_context(
                    closing(Bench(device, job.setting.tools["operands"], operands))
                )
            except OutOfMemory:
                raise OutOfMemory(
                    len(trials) * footprint(operands), "checking this shape"
                ) from None

        judges = [
            Judge(new_bench(), operation, case, job.reference_build, seed, trial, kept=kept)
            for trial in trials
        ]
        stressing = []
        is_light = footprint(operands) <= stress.MOST_BYTES and work.flops <= stress.MOST_FLOPS
        if operation.is_users and is_light:
            for trial, inputs in stress.stress_trials(operation, judges[0].inputs(), operands):
                judge = Judge(new_bench(), operation, case, None, seed, trial, inputs, kept)
                with suppress(UserError, Unsupported):  # A reference may refuse such values.
                    judge.reference()
                    stressing.append(judge)
        weakness = cache(lambda: "" if job.edge else weakness_of(judges))

        # Each further timeout of one candidate would cost as long again, and say nothing new.
        hung = {r.get("candidate") for r in progress.settled.values() if r["status"] == "timeout"}
        for runnable in runnable_candidates(job, case, judges[0].bench, store, progress):
            try:
                require(
                    not (job.edge and runnable.candidate.key in hung), "timed out at another shape"
                )
                row = passed_floors.get(runnable.row["id"]) or check_runnable(
                    runnable, judges, progress, stressing
                )
            except Unsupported as reason:
                row = skipped(runnable.row, reason)
            if row["status"] == "ok" and row["kind"] != "floor" and weakness():
                row = with_notes(row | {"flags": ""}, row["notes"] | {WEAK_CHECK: weakness()})
            progress.settle(row)
            if row["status"] == "ok" and row["kind"] == "floor":
                passed_floors[row["id"]] = row
    if passed_floors:
        floors.keep(passed_floors.values())


def run_check(job: Check, device: Context, store: Store, progress: Progress) -> None:
    for case in job.cases:
        if not (candidates := [c for c in job.candidates if c.serves(case)]):
            continue
        try:
            check_case(job, case, device, store, progress)
        except (Unsupported, OperationMistake) as reason:
            done = {
                r["candidate"] for r in progress.settled.values() if r.get("shape") == case.shape
            }
            for candidate in (c for c in candidates if c.key not in done):
                row = identity(case, candidate)
                if candidate.skipped or isinstance(reason, Unsupported):
                    progress.settle(skipped(row, candidate.skipped or reason))
                else:
                    progress.settle(unjudged(row, reason))
