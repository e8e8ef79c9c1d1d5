"""Turns the planned candidates of a job into programs for one case on one device."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from ridgepoint.build.symbols import linked
from ridgepoint.catalog.floors import all_variants
from ridgepoint.catalog.loading import operation_of
from ridgepoint.errors import OperationMistake, Unsupported
from ridgepoint.files import read_json
from ridgepoint.measure.bench import Bench
from ridgepoint.measure.library import library_choices, saved_algorithms
from ridgepoint.measure.worker import DOUBT, Progress, Row
from ridgepoint.plan.space import canonical
from ridgepoint.spec.case import Case
from ridgepoint.spec.launch import Launch, Program, require_fit, with_builds
from ridgepoint.store.jobs import Candidate, Check
from ridgepoint.store.layout import Store


@dataclass(frozen=True)
class Runnable:
    """A candidate with its program for one case. `row` holds the columns that identify it."""

    candidate: Candidate
    program: Program
    row: Row


def counts_as_prepared(program: Program, kind: str) -> bool:
    """A peer that only fills a constant of its own still takes the weights as they are, and must
    not make our packed weights like for like."""
    if kind == "peer" and not program.prepared_from:
        program = replace(program, prepare=())
    return program.is_prepared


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


def unjudged(row: Row, mistake: OperationMistake) -> Row:
    return row | {"status": "crashed", "reason": f"the operation itself failed: {mistake}"}


def runnable_candidates(
    job: Check,
    case: Case,
    bench: Bench,
    store: Store,
    progress: Progress,
    checked: Sequence[Row] = (),
) -> Iterator[Runnable]:
    """The candidates that have no result yet and can start. Those that cannot start get their rows
    here.

    A race passes the rows of its check as `checked`, to reuse the algorithms that a search found
    there.
    """
    operation = operation_of(job)
    variants = all_variants(operation, job.setting.seed)
    results = cache(lambda build: read_json(store.build(build)))
    searched: dict[str, list[str]] = {}
    with_algorithms = (row for row in checked if row.get("algorithms"))
    for row in sorted(with_algorithms, key=lambda row: row["params"]["choice"]):
        searched.setdefault(row["candidate"], []).append(row["algorithms"])
    for candidate in job.candidates:
        row = identity(case, candidate)
        if row["id"] in progress.settled or not job.enters(candidate, case):
            continue
        if candidate.skipped:
            progress.settle(skipped(row, candidate.skipped))
            continue
        names = [name for name in (*candidate.parts.values(), candidate.build) if name]
        if failed := next((name for name in names if results(name)["status"] != "ok"), None):
            why = {key: results(failed)[key] for key in ("status", "reason")}
            progress.settle(row | why | {"build": failed})
            continue
        try:
            with progress.blaming(row):
                card, variant = bench.device.card, variants[candidate.variant]
                program = variant.program(case, candidate.params, card)
                if candidate.parts:
                    program = with_builds(program, candidate.parts)
                elif candidate.build:
                    operands = operation.buffers(case) if variant.declared else ()
                    built = results(candidate.build)
                    program, doubt = linked(program, built, variant.declared, operands)
                    row |= {DOUBT: doubt} if doubt else {}
                require_fit(program, card)
                choices = library_choices(
                    program, bench, candidate.build, searched.get(candidate.key)
                )
        except Unsupported as reason:
            progress.settle(skipped(row, reason))
            continue
        for chosen, extra in choices:
            algorithm_row = row | {
                "id": row["id"] + (f"/{extra['choice']}" if extra else ""),
                "params": candidate.params | extra,
                "prepared": counts_as_prepared(chosen, variant.kind),
                "atomic": chosen.atomic,
                "teaches": variant.teaches and not variant.declared,
                "decision": chosen.decision.label,
                "decided": canonical(dict(chosen.decision.params)),
                "waves": chosen.decision.waves,
                "splits_k": chosen.decision.splits_k,
                "accuracy": chosen.accuracy,
                "algorithms": saved_algorithms(chosen),
                "dynamic_shared_bytes": max(
                    (s.shared_bytes for s in chosen.steps if isinstance(s, Launch)), default=None
                ),
            }
            if algorithm_row["id"] not in progress.settled:
                yield Runnable(candidate, chosen, algorithm_row)
