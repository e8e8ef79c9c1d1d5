"""Turns the planned candidates of a job into programs for one case on one device."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from ridgepoint.build.symbols import find_symbol
from ridgepoint.errors import Unsupported
from ridgepoint.files import read_json
from ridgepoint.measure.bench import Bench
from ridgepoint.measure.library import library_choices, saved_algorithms
from ridgepoint.measure.worker import Progress, Row
from ridgepoint.plan.catalog import operation_of
from ridgepoint.plan.floor import all_variants
from ridgepoint.plan.jobs import Candidate, Check
from ridgepoint.plan.launch import Launch, Program, require_fit
from ridgepoint.plan.operation import Case
from ridgepoint.plan.store import Store


@dataclass(frozen=True)
class Entrant:
    """`row` holds the columns that identify it."""

    candidate: Candidate
    program: Program
    row: Row


def identity(case: Case, candidate: Candidate) -> Row:
    return {
        "id": f"{case}/{candidate.key}",
        "candidate": candidate.key,
        "shape": case.shape,
        "options": case.options,
        "variant": candidate.variant,
        "kind": candidate.kind,
        "series": candidate.series,
        "params": candidate.params,
        "build": candidate.build,
    }


def skipped(row: Row, reason: Any) -> Row:
    return row | {"status": "skipped", "reason": str(reason)}


def _with_symbols(program: Program, names: dict[str, str], or_the_only: bool) -> Program:
    def linked(step: Any) -> Any:
        if not isinstance(step, Launch) or step.kernel in names:
            return step
        return replace(step, kernel=find_symbol(step.kernel, names, or_the_only))

    steps, prepare = (tuple(map(linked, part)) for part in (program.steps, program.prepare))
    return replace(program, steps=steps, prepare=prepare)


def enter(
    job: Check,
    case: Case,
    bench: Bench,
    store: Store,
    progress: Progress,
    checked: Sequence[Row] = (),
) -> Iterator[Entrant]:
    """Those that are not settled yet. It settles the ones that cannot even start.

    A race gives the rows of its check as `checked`.
    """
    variants = all_variants(operation_of(job))
    results = cache(lambda build: read_json(store.build(build)))
    searched: dict[str, list[str]] = {}
    with_algorithms = (row for row in checked if row.get("algorithms"))
    for row in sorted(with_algorithms, key=lambda row: row["params"]["choice"]):
        searched.setdefault(row["candidate"], []).append(row["algorithms"])
    for candidate in job.candidates:
        row = identity(case, candidate)
        if row["id"] in progress.settled:
            continue
        if candidate.skipped:
            progress.settle(skipped(row, candidate.skipped))
            continue
        built: Row = results(candidate.build) if candidate.build else {"status": "ok"}
        if built["status"] != "ok":
            progress.settle(row | {"status": built["status"], "reason": built["reason"]})
            continue
        try:
            with progress.blaming(row):
                card, variant = bench.device.card, variants[candidate.variant]
                program = variant.program(case, candidate.params, card)
                if "names" in built:
                    program = _with_symbols(program, built["names"], variant.declared)
                require_fit(program, card)
                choices = library_choices(
                    program, bench, candidate.build, searched.get(candidate.key)
                )
        except Unsupported as reason:
            progress.settle(skipped(row, reason))
            continue
        for chosen, extra in choices:
            own_row = row | {
                "id": row["id"] + (f"/{extra['choice']}" if extra else ""),
                "params": candidate.params | extra,
                "prepared": bool(chosen.prepare),
                "waves": chosen.waves,
                "decision": chosen.decision,
                "accuracy": chosen.accuracy,
                "algorithms": saved_algorithms(chosen),
                "dynamic_shared_bytes": max(
                    (s.shared_bytes for s in chosen.steps if isinstance(s, Launch)), default=None
                ),
            }
            if own_row["id"] not in progress.settled:
                yield Entrant(candidate, chosen, own_row)
