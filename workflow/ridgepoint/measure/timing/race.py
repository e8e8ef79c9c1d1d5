"""Times all candidates of one case, interleaved, and checks them again afterwards."""

import re
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any

from ridgepoint.catalog.loading import operation_of
from ridgepoint.device.base import OutOfMemory
from ridgepoint.errors import OperationMistake, Unsupported
from ridgepoint.files import read_json
from ridgepoint.measure.bench import Bench, deliver, footprint
from ridgepoint.measure.checking.judge import Judge, Verdict
from ridgepoint.measure.checking.kept_arrays import references_of
from ridgepoint.measure.checking.notes import (
    FAILS_ON_EXTREMES,
    LESS_PRECISE,
    UNLESS_RIGHT_AT_ITS_SIZE,
    with_notes,
)
from ridgepoint.measure.floor_memory import SLOWER_FLOOR, floor_memory
from ridgepoint.measure.library import best_combination, saved_algorithms
from ridgepoint.measure.programs import Runnable, runnable_candidates, skipped, unjudged
from ridgepoint.measure.timing.breakdown import breakdown
from ridgepoint.measure.timing.leaders import finalists, level, mark_very_slow
from ridgepoint.measure.timing.rotation import Rotation, rotation_for
from ridgepoint.measure.timing.sustained import sustain
from ridgepoint.measure.timing.timer import ROTATING_MODES, Timer, Timing, bench_for
from ridgepoint.measure.worker import ASIDE, Progress, Row
from ridgepoint.plan.space import canonical
from ridgepoint.spec.case import Case
from ridgepoint.spec.launch import ExternalCall, HostCall, Launch, Program, matmuls
from ridgepoint.spec.operation import Work
from ridgepoint.store.jobs import Race
from ridgepoint.store.layout import Store

if TYPE_CHECKING:
    from ridgepoint.device.gpu import Gpu

Field = list[tuple[Runnable, list[Timing]]]

SWEEP_ROUNDS, FINAL_ROUNDS = 9, 31
TUNING_ROUNDS, TUNING_BUDGET_S = 7, 0.25  # For each call of a peer that makes several.
SWEEP_SHARE = 0.6  # The sweep's share of the time budget.


def _whatever_the_build(row: Row) -> tuple[str, str]:
    """A candidate that is compiled for its shape has another build, and so key, at an edge."""
    return row["variant"], canonical(row["params"])


def barred(checked: Iterable[Row], edge_rows: Iterable[Row]) -> Iterator[Row]:
    """The rows of the candidates that did not pass their checks."""
    failed = {
        _whatever_the_build(row): row
        for row in edge_rows
        if row["status"] not in ("ok", "skipped") and not row.get(UNLESS_RIGHT_AT_ITS_SIZE)
    }
    for row in checked:
        if row["status"] != "ok":
            yield row
        elif edge := failed.get(_whatever_the_build(row)):
            reason = f"at {Case(edge['shape'], {})}: {edge['reason']}"
            yield row | {"status": edge["status"], "reason": reason}


def _as_checked(row: Row, checked: Mapping[str, Row]) -> Row:
    """A tuned combination was not checked as such, so it has the row of the first algorithms."""
    return checked.get(re.sub("/tuned$", "/0", row["id"]), {})


def _notes(row: Row, checked: Mapping[str, Row], edge_rows: Iterable[Row]) -> dict[str, str]:
    """What the checks noted of a candidate at this shape, or on extreme values at any."""
    notes = {}
    for edge in edge_rows:
        text = edge.get("notes", {}).get(FAILS_ON_EXTREMES)
        if text and _whatever_the_build(edge) == _whatever_the_build(row):
            notes[FAILS_ON_EXTREMES] = f"at {Case(edge['shape'], {})} {text}"
    return notes | dict(_as_checked(row, checked).get("notes", {}))


def _median(samples: Sequence[Row], name: str) -> float | None:
    values = [sample[name] for sample in samples if sample[name] is not None]
    return statistics.median(values) if values else None


def timing_columns(timing: Timing, shortfalls: Sequence[str] = ()) -> Row:
    """`shortfalls` are the flags of its rotation."""
    stage = "final" if "final" in timing.samples else "sweep"
    time, samples = timing.levelled or timing.estimate(stage), timing.samples[stage]
    throttles = {r for sample in samples for r in sample["throttle_reasons"].split(",") if r}
    flags = {
        "very_slow": timing.very_slow,
        "dropped": timing.dropped,
        "imprecise": not timing.very_slow and not timing.dropped and not time.precise,
        "throttled": bool(throttles),
        "levelled": bool(timing.levelled),
        "shared_card": timing.shared_card,
        "unsettled": timing.unsettled,
        **dict.fromkeys(shortfalls, timing.mode in ROTATING_MODES),
    }
    return {
        "time_us": time.median,
        "time_low_us": time.low,
        "time_high_us": time.high,
        "samples": time.count,
        "calls_per_sample": timing.graph.calls,
        "copies": timing.copies,
        "finalist": stage == "final",
        "overlaps": timing.graph.overlaps,
        **{
            name: _median(samples, name) for name in ("sm_clock_mhz", "memory_clock_mhz", "power_w")
        },
        "throttle_reasons": ",".join(sorted(throttles)),
        "joules_per_call": statistics.fmean(timing.joules) if timing.joules else None,
        "flags": ",".join(name for name, is_set in flags.items() if is_set),
        "raw": [{"stage": name, **s} for name, taken in timing.samples.items() for s in taken],
    }


def _check_again(
    runnable: Runnable, timing: Timing, rotation: Rotation, judge: Judge, progress: Progress
) -> Verdict:
    """Replays a candidate's CUDA graph on newly drawn operands, and judges its outputs.

    A Python function that repacks the weights beforehand has the old ones captured in its graph.
    So it is captured again, with the calls that `rotation` asks for.
    """
    if runnable.program.prepares_in_python:
        timing = timing.made_again(rotation)
    with progress.blaming(runnable.row):
        judge.bench.device.synchronize()  # Work on another stream must not land after the reset.
        judge.bench.reset(runnable.program, runnable.candidate.build)
        timing.graph.run()
        deliver(timing.calls)
    return judge.verdict(runnable.candidate, runnable.program, timing.checkable)


def _main_kernel(runnable: Runnable, gpu: "Gpu") -> Row:
    """The symbol and the occupancy of a call's last launch."""
    last, build = runnable.program.steps[-1], runnable.candidate.build
    if isinstance(last, HostCall) and build:  # Its kernel is known only if the build has one.
        kernels = list(read_json(gpu.store.build(build))["kernels"])
        return {"kernel": kernels[0]} if len(kernels) == 1 else {}
    if not (isinstance(last, Launch) and build):
        return {}
    return {"kernel": last.kernel, "occupancy": gpu.occupancy(last, build)}


def _is_function(runnable: Runnable) -> bool:
    return any(isinstance(step, ExternalCall | HostCall) for step in runnable.program.steps)


def _without_escapes(field: Field, rotation: Rotation, judge: Judge, progress: Progress) -> Field:
    """Drops the functions that do their work on another stream. A graph does not capture that work,
    so they would lead the race.

    `judge` has drawn operands that no function has seen.
    """
    hint = "wrong in the timed graph, which holds only the work on the stream that it is given"
    two_calls = replace(rotation, lap=1, timed=1, settling=0)
    for runnable, (timing, *_) in (pair for pair in field if _is_function(pair[0])):
        if (verdict := _check_again(runnable, timing, two_calls, judge, progress)).reason:
            progress.settle(runnable.row | verdict.row() | {"reason": f"{hint}: {verdict.reason}"})
    return [pair for pair in field if pair[0].row["id"] not in progress.settled]


def with_tuned_peers(
    runnables: Iterable[Runnable],
    bench: Bench,
    timer: Timer,
    progress: Progress,
    rotation: Rotation,
) -> Iterator[Runnable]:
    """A peer that makes several cuBLASLt calls races twice: with the heuristic's first
    algorithms, and with the best combination."""
    for _, (first, *others) in groupby(runnables, lambda runnable: runnable.candidate.key):
        yield first
        if len(matmuls(first.program)) < 2:
            yield from others
            continue
        row = first.row | {"id": first.row["id"].rpartition("/")[0] + "/tuned"}

        def times(programs: list[Program], row: Row = row) -> list[float]:
            # An untimed pass over hundreds of small copies would take most of the tuning's time.
            without_a_lap = replace(rotation, lap=0, settling=0)
            timings = [
                timer.timing(row, "serial", bench, p, row["build"], without_a_lap) for p in programs
            ]
            timer.sample(timings, "tuning", TUNING_ROUNDS, TUNING_BUDGET_S)
            for timing in timings:
                timing.graph.close()
            return [timing.estimate("tuning").median for timing in timings]

        if others and row["id"] not in progress.settled:
            best = best_combination([runnable.program for runnable in (first, *others)], times)
            choice = ",".join(str(step.choice) for step in matmuls(best))
            params = row["params"] | {"choice": choice}
            row |= {"params": params, "algorithms": saved_algorithms(best)}
            yield replace(first, program=best, row=row)


def _add_breakdowns(
    rows: list[Row],
    field: Field,
    work: Work,
    timing: Callable[..., Timing],
    timer: Timer,
    progress: Progress,
) -> None:
    """Times each launch of the leader of each series. A call that is cut short may crash, which is
    no fault."""
    runnables = {runnable.row["id"]: runnable for runnable, _ in field}
    leaders: dict[tuple[str, str], Row] = {}
    for row in sorted((r for r in rows if r.get("finalist")), key=lambda row: row["time_us"]):
        leaders.setdefault((row["mode"], row["series"]), row)
    for (mode, _), row in leaders.items():
        program, aside = runnables[row["id"]].program, {"id": f"{row['id']} in parts", ASIDE: True}
        if len(program.steps) > 1 and mode != "sustained" and aside["id"] not in progress.settled:
            row["breakdown"] = breakdown(
                program, work, timer, partial(timing, aside, mode, build=row["build"])
            )


def _race(job: Race, gpu: "Gpu", store: Store, progress: Progress) -> list[Row]:
    check, (case,) = job.check, job.check.cases
    operation, setting = operation_of(check), check.setting
    checked = read_json(store.measured("checks", check.key))["rows"]
    edge_rows = read_json(store.measured("checks", job.edge_check))["rows"]
    for row in barred(checked, edge_rows):
        progress.settle(row)
    floors = floor_memory(job, operation, case, store)
    for row in (slower_floors := floors.recall()).values():
        progress.settle(row)
    if all(row["id"] in progress.settled for row in checked):
        return []
    entered = {candidate.variant for candidate in check.candidates}
    in_symbols = {n for v in operation.variants if v.name in entered for n in v.symbols.values()}
    work, operands, l2_bytes = (
        operation.work(case, setting.seed),
        operation.buffers(case),
        gpu.card.l2_bytes,
    )
    rotation = rotation_for(work, operands, job.cache, l2_bytes, job.l2_multiple, in_symbols)
    try:
        timer = Timer(gpu, setting, progress)
        bench = bench_for(rotation, gpu, setting.tools["operands"], operands)
    except OutOfMemory:
        needed = (
            footprint(operands, rotation.copies, rotation.single) + Timer.L2_MULTIPLE * l2_bytes
        )
        reason = OutOfMemory(needed, "timing this shape")
        for row in checked:
            if row["id"] not in progress.settled:
                progress.settle(skipped(row, reason))
        return []
    timed_inputs = (
        (setting.seed, "timing"),
        operation.timed_trial,
        [operation.timed_inputs(case, setting.seed)],
    )
    kept = references_of(check, store, progress)

    def new_judge(purpose: str) -> Judge:
        seed = (setting.seed, purpose)
        build = check.reference_build
        return Judge(bench, operation, case, build, seed, kept=kept, repeats=True)

    purposes = ("functions", "after timing") if operation.torch_reference else ()
    ready = {purpose: new_judge(purpose).set_aside() for purpose in purposes}

    def judge_for(purpose: str) -> Judge:
        return ready.pop(purpose).resumed() if purpose in ready else new_judge(purpose)

    bench.draw(*timed_inputs)
    field: Field = []
    for runnable in with_tuned_peers(
        runnable_candidates(check, case, bench, store, progress, checked),
        bench,
        timer,
        progress,
        rotation,
    ):
        timed: tuple[Any, ...] = (bench, runnable.program, runnable.candidate.build, rotation)
        try:
            field.append(
                (runnable, [timer.timing(runnable.row, mode, *timed) for mode in job.modes])
            )
        except Unsupported as objection:
            progress.settle(skipped(runnable.row, objection))
    if any(_is_function(runnable) for runnable, _ in field):
        field = _without_escapes(field, rotation, judge_for("functions"), progress)
        bench.draw(*timed_inputs)  # The useful work is that of these inputs.
        for runnable, _ in field:  # Drawing has overwritten their prepared weights and state.
            with progress.blaming(runnable.row):
                bench.reset(runnable.program, runnable.candidate.build)
                gpu.synchronize()
    timings = [timing for _, mode_timings in field for timing in mode_timings]
    mark_very_slow(timings)
    timer.sample(timings, "sweep", SWEEP_ROUNDS, SWEEP_SHARE * job.budget_s, job.drops_losers)
    in_bursts = finalists([timing for timing in timings if timing.mode != "sustained"])
    timer.sample(in_bursts, "final", FINAL_ROUNDS, (1 - SWEEP_SHARE) * job.budget_s)
    level(timings, in_bursts)
    without_pause = finalists([timing for timing in timings if timing.mode == "sustained"])
    sustain(without_pause, gpu.sensors, progress, setting.seed)

    judge = judge_for("after timing")
    rows, by_id = [], {row["id"]: row for row in checked}
    # Settling calls only bring L2 to a steady state for timing. A graph that is captured just to
    # check its outputs needs none.
    without_settling = replace(rotation, settling=0)
    for runnable, mode_timings in field:
        verdicts = [
            (timing, _check_again(runnable, timing, without_settling, judge, progress))
            for timing in mode_timings
        ]
        if wrong := next(((e, verdict) for e, verdict in verdicts if verdict.reason), None):
            reason_text = f"after timing ({wrong[0].mode}): {wrong[1].reason}"
            progress.settle(runnable.row | wrong[1].row() | {"reason": reason_text})
            continue
        kernel, notes = _main_kernel(runnable, gpu), _notes(runnable.row, by_id, edge_rows)
        for timing, verdict in verdicts:
            row = runnable.row | kernel | {"mode": timing.mode}
            if timing.mode == "sustained" and "final" not in timing.samples:
                rows.append(skipped(row, "only the leaders of each series are run sustained"))
                continue
            row |= timing_columns(timing, rotation.flags)
            if operation.in_place(
                case
            ):  # The energy of restoring the operands cannot be told apart.
                row["joules_per_call"] = None
            before = _as_checked(row, by_id).get("error_over_bound")
            if before and before > (verdict.error_over_bound or 0):
                verdict = replace(verdict, error_over_bound=before)
            all_notes = {LESS_PRECISE: verdict.lost_precision} | notes
            rows.append(with_notes(row | verdict.row(), all_notes))
    if job.breakdown:
        _add_breakdowns(
            rows,
            field,
            work,
            partial(timer.timing, bench=bench, rotation=rotation),
            timer,
            progress,
        )
    if not slower_floors and not any(timing.shared_card for timing in timings):
        leading = {timing.row["id"] for timing in (*in_bursts, *without_pause)}
        others = (runnable.row for runnable, _ in field if runnable.row["id"] not in leading)
        if any(t.row["kind"] == "floor" for t in (*in_bursts, *without_pause)):
            floors.keep(skipped(row, SLOWER_FLOOR) for row in others)
    return rows


def run_race(job: Race, gpu: "Gpu", store: Store, progress: Progress) -> list[Row]:
    """Returns the rows of the candidates that were timed. All others get theirs through
    `progress`."""
    try:
        return _race(job, gpu, store, progress)
    except OperationMistake as mistake:  # A race draws other values than its check did.
        for row in read_json(store.measured("checks", job.check.key))["rows"]:
            if row["id"] not in progress.settled:
                progress.settle(unjudged(row, mistake))
        return []
