"""Times all candidates of one case, interleaved, and checks them again afterwards."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING, Any

from ridgepoint.device.base import OutOfMemory
from ridgepoint.errors import Unsupported
from ridgepoint.files import read_json
from ridgepoint.measure.bench import Bench, deliver, footprint
from ridgepoint.measure.entrants import Entrant, enter, skipped
from ridgepoint.measure.judge import Judge, Verdict
from ridgepoint.measure.library import best_combination, saved_algorithms
from ridgepoint.measure.sustained import sustain
from ridgepoint.measure.timing import ROTATING_MODES, Entry, Timer, copies_needed, spare_copies
from ridgepoint.measure.worker import Progress, Row
from ridgepoint.plan.catalog import load_operation
from ridgepoint.plan.config import LEAST_L2_MULTIPLE
from ridgepoint.plan.jobs import Race
from ridgepoint.plan.launch import Foreign, Launch, Program, matmuls
from ridgepoint.plan.operation import Case
from ridgepoint.plan.store import Store

if TYPE_CHECKING:
    from ridgepoint.device.gpu import Gpu

Field = list[tuple[Entrant, list[Entry]]]

SWEEP_ROUNDS, FINAL_ROUNDS = 9, 31
TUNING_ROUNDS, TUNING_BUDGET_S = 7, 0.25  # For each call of a peer that makes several.
SWEEP_SHARE = 0.6  # Of the time budget.
# Some of cuBLASLt's kernels flip between two times 3% apart, and must not drop out for that.
CLOSE, FEWEST_FINALISTS, MOST_FINALISTS = 1.04, 2, 5
# Very slow: both many times the leader's time and long in itself; or just very long.
SLOW_RATIO, SLOW_US, SLOWEST_US = 10, 250, 100_000


def barred(job: Race, checked: Iterable[Row], store: Store) -> Iterator[Row]:
    """The rows of those that did not pass their checks."""
    edge_rows = read_json(store.measured("checks", job.edge_check))["rows"]
    failed = {row["candidate"]: row for row in edge_rows if row["status"] not in ("ok", "skipped")}
    for row in checked:
        if row["status"] != "ok":
            yield row
        elif edge := failed.get(row["candidate"]):
            reason = f"at {Case(edge['shape'], {})}: {edge['reason']}"
            yield row | {"status": edge["status"], "reason": reason}


def mark_very_slow(entries: Sequence[Entry]) -> None:
    leader = min((e.first_us for e in entries if e.row["kind"] != "floor"), default=SLOWEST_US)
    for entry in entries:
        entry.very_slow = entry.first_us > min(SLOWEST_US, max(SLOW_US, SLOW_RATIO * leader))


def finalists(entries: Sequence[Entry]) -> list[Entry]:
    """The leaders of each series. The fastest of many is partly lucky, so they are timed anew."""
    groups = defaultdict(list)
    for entry in entries:
        if not entry.very_slow and not entry.dropped:
            groups[entry.mode, entry.row["series"]].append((entry.estimate("sweep").median, entry))
    chosen = []
    for group in groups.values():
        group.sort(key=lambda pair: pair[0])
        close = sum(time <= CLOSE * group[0][0] for time, _ in group)
        chosen += [entry for _, entry in group[: min(MOST_FINALISTS, max(FEWEST_FINALISTS, close))]]
    return chosen


def _median(samples: Sequence[Row], name: str) -> float | None:
    values = [sample[name] for sample in samples if sample[name] is not None]
    return statistics.median(values) if values else None


def timing_columns(entry: Entry, too_few_copies: bool) -> Row:
    stage = "final" if "final" in entry.samples else "sweep"
    time, samples = entry.estimate(stage), entry.samples[stage]
    throttles = {r for sample in samples for r in sample["throttle_reasons"].split(",") if r}
    flags = {
        "very_slow": entry.very_slow,
        "dropped": entry.dropped,
        "imprecise": not entry.very_slow and not entry.dropped and not time.precise,
        "throttled": bool(throttles),
        "shared_card": entry.shared_card,
        "unsettled": entry.unsettled,
        "too_few_copies": too_few_copies and entry.mode in ROTATING_MODES,
    }
    return {
        **{"time_us": time.median, "time_low_us": time.low, "time_high_us": time.high},
        **{"samples": time.count, "calls_per_sample": entry.graph.calls, "copies": entry.copies},
        **{"finalist": stage == "final", "overlaps": entry.graph.overlaps},
        **{
            name: _median(samples, name) for name in ("sm_clock_mhz", "memory_clock_mhz", "power_w")
        },
        "throttle_reasons": ",".join(sorted(throttles)),
        "joules_per_call": statistics.fmean(entry.joules) if entry.joules else None,
        "flags": ",".join(name for name, is_set in flags.items() if is_set),
        "raw": [{"stage": name, **s} for name, taken in entry.samples.items() for s in taken],
    }


def _check_again(entrant: Entrant, entry: Entry, judge: Judge, progress: Progress) -> Verdict:
    with progress.blaming(entrant.row):
        judge.bench.device.synchronize()  # Work on another stream must not land after the reset.
        judge.bench.reset(entrant.program, entrant.candidate.build)
        entry.graph.run()
        deliver(entry.calls)
    return judge.verdict(entrant.candidate, entrant.program, entry.copies)


def _main_kernel(entrant: Entrant, gpu: "Gpu") -> Row:
    """Of a call's last launch."""
    last, build = entrant.program.steps[-1], entrant.candidate.build
    if not (isinstance(last, Launch) and build):
        return {}
    return {"kernel": last.kernel, "occupancy": gpu.occupancy(last, build)}


def _is_function(entrant: Entrant) -> bool:
    return not entrant.candidate.build and isinstance(entrant.program.steps[0], Foreign)


def _without_escapes(field: Field, judge: Judge, progress: Progress) -> Field:
    """Work on another stream is not captured. Such a function must not even lead the sweep.

    `judge` has drawn operands that no function has seen.
    """
    hint = "wrong in the timed graph, which holds only the work on the stream that it is given"
    for entrant, (entry, *_) in (pair for pair in field if _is_function(pair[0])):
        if (verdict := _check_again(entrant, entry, judge, progress)).reason:
            progress.settle(entrant.row | verdict.row() | {"reason": f"{hint}: {verdict.reason}"})
    field = [pair for pair in field if pair[0].row["id"] not in progress.settled]
    for entrant, _ in field:  # Drawing has spoilt their prepared weights and their state.
        with progress.blaming(entrant.row):
            judge.bench.reset(entrant.program, entrant.candidate.build)
            judge.bench.device.synchronize()
    return field


def with_tuned_peers(
    entrants: Iterable[Entrant], bench: Bench, timer: Timer, progress: Progress
) -> Iterator[Entrant]:
    """A peer of several cuBLASLt calls races twice: with the first algorithms, and the best."""
    for _, (first, *others) in groupby(entrants, lambda entrant: entrant.candidate.key):
        yield first
        if len(matmuls(first.program)) < 2:
            yield from others
            continue
        row = first.row | {"id": first.row["id"].rpartition("/")[0] + "/tuned"}

        def times(programs: list[Program], row: Row = row) -> list[float]:
            # A lap over hundreds of small copies would take most of the tuning's time.
            entries = [
                timer.entry(row, "serial", bench, p, row["build"], with_lap=False) for p in programs
            ]
            timer.sample(entries, "tuning", TUNING_ROUNDS, TUNING_BUDGET_S)
            for entry in entries:
                entry.graph.close()
            return [entry.estimate("tuning").median for entry in entries]

        if others and row["id"] not in progress.settled:
            best = best_combination([entrant.program for entrant in (first, *others)], times)
            choice = ",".join(str(step.choice) for step in matmuls(best))
            params = row["params"] | {"choice": choice}
            row |= {"params": params, "algorithms": saved_algorithms(best)}
            yield replace(first, program=best, row=row)


def run_race(job: Race, gpu: "Gpu", store: Store, progress: Progress) -> list[Row]:
    """The rows of those that were timed. All others are settled."""
    check, (case,) = job.check, job.check.cases
    operation, setting = load_operation(check.operation), check.setting
    checked = read_json(store.measured("checks", check.key))["rows"]
    for row in barred(job, checked, store):
        progress.settle(row)
    nbytes, l2_bytes = operation.useful_bytes(case), gpu.card.l2_bytes
    copies = copies_needed(nbytes, l2_bytes, job.l2_multiple)
    spare = spare_copies(nbytes) if operation.in_place else 0
    try:
        timer = Timer(gpu, setting, progress)
        bench = Bench(gpu, setting.tools["operands"], operation.operands(case), copies + spare)
    except OutOfMemory:
        needed = footprint(operation.operands(case), copies + spare) + LEAST_L2_MULTIPLE * l2_bytes
        reason = OutOfMemory(needed, "timing this shape")
        for row in checked:
            if row["id"] not in progress.settled:
                progress.settle(skipped(row, reason))
        return []
    bench.draw((setting.seed, "timing"))

    field: Field = []
    for entrant in with_tuned_peers(
        enter(check, case, bench, store, progress, checked), bench, timer, progress
    ):
        timed: tuple[Any, ...] = (bench, entrant.program, entrant.candidate.build, spare)
        try:
            field.append((entrant, [timer.entry(entrant.row, mode, *timed) for mode in job.modes]))
        except Unsupported as objection:
            progress.settle(skipped(entrant.row, objection))
    if any(_is_function(entrant) for entrant, _ in field):
        judge = Judge(bench, operation, case, check.reference_build, (setting.seed, "functions"))
        field = _without_escapes(field, judge, progress)
    entries = [entry for _, own in field for entry in own]
    mark_very_slow(entries)
    timer.sample(entries, "sweep", SWEEP_ROUNDS, SWEEP_SHARE * job.budget_s, job.drops_losers)
    in_bursts = finalists([entry for entry in entries if entry.mode != "sustained"])
    timer.sample(in_bursts, "final", FINAL_ROUNDS, (1 - SWEEP_SHARE) * job.budget_s)
    without_pause = finalists([entry for entry in entries if entry.mode == "sustained"])
    sustain(without_pause, gpu.sensors, progress, setting.seed)

    judge = Judge(bench, operation, case, check.reference_build, (setting.seed, "after timing"))
    rows = []
    for entrant, own in field:
        verdicts = [(entry, _check_again(entrant, entry, judge, progress)) for entry in own]
        if wrong := next(((e, verdict) for e, verdict in verdicts if verdict.reason), None):
            reason_text = f"after timing ({wrong[0].mode}): {wrong[1].reason}"
            progress.settle(entrant.row | wrong[1].row() | {"reason": reason_text})
            continue
        kernel = _main_kernel(entrant, gpu)
        for entry, verdict in verdicts:
            row = entrant.row | kernel | {"mode": entry.mode}
            if entry.mode == "sustained" and "final" not in entry.samples:
                rows.append(skipped(row, "only the leaders of each series are run sustained"))
                continue
            row |= timing_columns(
                entry, too_few_copies=copies * nbytes < job.l2_multiple * l2_bytes
            )
            if operation.in_place:  # The energy of restoring the operands cannot be told apart.
                row["joules_per_call"] = None
            rows.append(row | verdict.row())
    return rows
