"""Checks candidates against the reference, on each of the operation's trials."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from math import isfinite

from ridgepoint.catalog.loading import load_operation
from ridgepoint.device.base import Call
from ridgepoint.device.context import Context
from ridgepoint.errors import OperationMistake, Unsupported, require
from ridgepoint.measure.bench import OTHER_POISON, POISON, deliver
from ridgepoint.measure.checking.blind_spots import weakness_of
from ridgepoint.measure.checking.judge import Judge, Verdict
from ridgepoint.measure.checking.kept_arrays import references_of
from ridgepoint.measure.checking.made_trials import Rule
from ridgepoint.measure.checking.notes import (
    DATA_RACE,
    FAILS_ON_EXTREMES,
    LESS_PRECISE,
    UNLESS_RIGHT_AT_ITS_SIZE,
    WEAK_CHECK,
    with_notes,
)
from ridgepoint.measure.checking.trials import Trials
from ridgepoint.measure.floor_memory import floor_memory
from ridgepoint.measure.programs import Runnable, identity, runnable_candidates, skipped, unjudged
from ridgepoint.measure.worker import ASIDE, Progress, Row
from ridgepoint.spec.card import CPU_BYTES, CPU_FLOPS, TOO_LARGE_FOR_THE_CPU
from ridgepoint.spec.case import Case
from ridgepoint.spec.launch import ExternalCall
from ridgepoint.spec.variant import LIBRARY_KINDS
from ridgepoint.store.jobs import Check
from ridgepoint.store.layout import Store

CALLS_AFTER_A_RACE = 8  # Each has another order of threads, in which the race may do harm.


@dataclass
class _Checker:
    """Runs one candidate on each trial. `notes` maps each flag that it earns, such as
    `less_precise`, to the reason."""

    runnable: Runnable
    trials: Trials
    progress: Progress
    notes: dict[str, str] = field(default_factory=dict)
    _last_call: Call | None = None

    def call(
        self,
        judge: Judge,
        blamed: Row | None = None,
        chained: bool = False,
        poison: int = OTHER_POISON,
        reuse: bool = False,
    ) -> Verdict:
        """Calls the candidate once on the judge's operands, and judges the result. With `reuse`, a
        function gets the very arrays of its last call."""
        program, build, bench = self.runnable.program, self.runnable.candidate.build, judge.bench
        judge.take_the_bench()
        is_function = all(isinstance(step, ExternalCall) for step in program.steps)
        with self.progress.blaming(blamed or self.runnable.row):
            if not (self._last_call and reuse and is_function and not program.prepares_in_python):
                self._last_call = bench.call(program, build, chained=chained)
            bench.reset(program, build, poison)
            bench.device.synchronize()
            self._last_call()
            deliver([self._last_call])
            bench.device.synchronize()
        narrow = bool(self.notes.get(LESS_PRECISE))
        verdict = judge.verdict(self.runnable.candidate, program, narrow=narrow)
        self._note(LESS_PRECISE, "" if verdict.reason else verdict.lost_precision)
        return verdict

    def _note(self, flag: str, text: str) -> None:
        self.notes[flag] = self.notes.get(flag) or text

    def failure_on_declared_trials(self) -> str:
        """The first reason for `wrong` on new values at the same addresses, or on the operation's
        other trials. These calls use dependent launch, which the first call did not."""
        trials, candidate = self.trials, self.runnable.candidate
        is_library = candidate.kind in LIBRARY_KINDS
        others = [j for j in trials.declared if j.trial.for_peers or not is_library]
        others = [judge for judge in others if judge is not trials.renewed]
        others += trials.elsewhere if candidate.declared else []
        for judge in (trials.renewed, *others):
            is_renewed = judge is trials.renewed
            if reason := self.call(judge, chained=True, reuse=is_renewed).reason:
                if again := self.call(trials.timed).reason:
                    return f"right at first, but wrong when called again: {again}"
                if judge.trial != trials.timed.trial:
                    return reason
                where = "new values at the same addresses" if is_renewed else "other addresses"
                return f"on {where}, {reason}"
        return ""

    def failure_on_made_trials(self) -> str:
        """The first reason for `wrong` on the trials of made_trials.py. A kernel that crashes there
        may have used a changed input as an index, which is no bug. So the crash is recorded under
        a row of its own, `aside`, and the kernel is only flagged."""
        row, program = self.runnable.row, self.runnable.program
        for judge in self.trials.made(lambda: bool(self.notes.get(LESS_PRECISE))):
            made, name = judge.made, judge.trial.name
            assert made
            if made.rule is Rule.STRESS and self.notes.get(FAILS_ON_EXTREMES):
                break
            aside = {"id": f"{row['id']} on {name}", ASIDE: True}
            if failed := self.progress.settled.get(str(aside["id"])):
                self._note(FAILS_ON_EXTREMES, f"on {name}, {failed['status']}: {failed['reason']}")
                continue
            must_run = made.rule is Rule.ORDINARY and self.runnable.candidate.in_python
            verdict = self.call(judge, row if must_run else aside)
            if not verdict.reason:
                continue
            if verdict.max_abs_error is None:  # It wrote where it must not.
                self._note(FAILS_ON_EXTREMES, f"on {name}, {verdict.reason}")
            elif made.rule is Rule.STRESS or (
                made.rule is Rule.OUTLIERS
                and (program.tolerance is not None or not isfinite(verdict.max_abs_error))
            ):
                self._note(FAILS_ON_EXTREMES, verdict.reason)
            elif made.changes_constants and (held := self._private_tensors()):
                said = f"it differs on {name}, but holds {held}, which cannot be given those values"
                self._note(WEAK_CHECK, said)
            else:
                return verdict.reason
        return ""

    def _private_tensors(self) -> str:
        return ", ".join(getattr(self._last_call, "private_tensors", ()))

    def failure_after_a_race(self) -> str:
        hazards = self.trials.timed.bench.device.hazards
        for _ in range(CALLS_AFTER_A_RACE if hazards.race else 0):
            if reason := self.call(self.trials.timed).reason:
                return reason
        self._note(DATA_RACE, hazards.race)
        return ""


def check_runnable(runnable: Runnable, trials: Trials, progress: Progress, is_twin: bool) -> Row:
    """Checks one candidate. A kernel that was written for a problem's own sizes may fail the first
    trial of its small twin, and still be right."""
    checker, hazards = _Checker(runnable, trials, progress), trials.timed.bench.device.hazards
    hazards.clear()
    first_row = runnable.row | ({UNLESS_RIGHT_AT_ITS_SIZE: True} if is_twin else {})
    verdict = checker.call(trials.timed, first_row, poison=POISON)
    row = (first_row if verdict.reason else runnable.row) | verdict.row()
    row["reference_seconds"] = trials.timed.reference_seconds
    reason = verdict.reason or checker.failure_on_declared_trials()
    if runnable.candidate.kind != "floor":
        reason = reason or checker.failure_on_made_trials() or checker.failure_after_a_race()
    if reason:
        return row | {"status": "wrong", "reason": hazards.before(reason)}
    return with_notes(row, checker.notes)


def check_case(job: Check, case: Case, device: Context, store: Store, progress: Progress) -> None:
    operation, seed = load_operation(job.operation), job.setting.seed
    operation = operation.with_edges(job.cases) if job.edge else operation
    work = operation.work(case, seed)
    require(
        work.fits_the_cpu or not device.card.is_cpu,
        f"{TOO_LARGE_FOR_THE_CPU}, which takes {CPU_FLOPS:,} FLOPs and {CPU_BYTES:,} bytes: "
        f"it needs {work.flops:,} and {work.nbytes:,}",
    )
    kept, floors = references_of(job, store, progress), floor_memory(job, operation, case, store)
    passed_floors = floors.recall()
    with ExitStack() as stack:
        trials = Trials(job, operation, case, device, kept, stack)
        judges = [trials.timed, *trials.declared]
        weakness = cache(lambda: "" if job.edge else weakness_of(judges))
        is_twin = job.edge and not operation.has_edges

        # Each further timeout of one candidate would cost as long again, and say nothing new.
        hung = {r.get("candidate") for r in progress.settled.values() if r["status"] == "timeout"}
        for runnable in runnable_candidates(job, case, trials.timed.bench, store, progress):
            try:
                require(
                    not (job.edge and runnable.candidate.key in hung), "timed out at another shape"
                )
                row = passed_floors.get(runnable.row["id"]) or check_runnable(
                    runnable, trials, progress, is_twin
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
        if not (candidates := [c for c in job.candidates if job.enters(c, case)]):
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
