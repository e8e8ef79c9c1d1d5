"""What a run's checks came to: their counts, and what failed, was flagged or was never checked."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator

import pandas as pd

from ridgepoint.measure.checking.notes import SEPARATOR, WEAK_CHECK
from ridgepoint.spec.card import TOO_LARGE_FOR_THE_CPU, Card
from ridgepoint.spec.expression import may_hold
from ridgepoint.spec.operation import NO_FILE_GIVES
from ridgepoint.store.jobs import Run
from ridgepoint.store.layout import Store
from ridgepoint.tables.schema import FAILURES, read_table


def check_counts(checks: pd.DataFrame, card: str) -> str:
    """Floors compute nothing, so they are not counted."""
    statuses = checks.loc[checks["kind"] != "floor", "status"]
    counts = {"ok": 0} | dict(Counter(statuses).most_common())
    return f"Checks on {card}, without floors: {', '.join(f'{n} {s}' for s, n in counts.items())}."


def flagged(checks: pd.DataFrame) -> list[str]:
    """A line for each candidate and set of flags, from a configured shape if it has them there.
    A weak check is the same for all candidates, and has one line."""
    lines: dict[tuple[str, ...], str] = {}
    rows = checks[checks["flags"].fillna("") != ""].sort_values("edge", kind="stable")
    for row in rows.to_dict("records"):
        name, flags = (
            f"{row['experiment']}/{row['variant']} {row['params']}",
            row["flags"].split(","),
        )
        notes = dict(zip(flags, row["reason"].split(SEPARATOR, len(flags) - 1), strict=True))
        for flag, text in notes.items():
            subject = row["experiment"] if flag == WEAK_CHECK else name
            where = row["shape"] if flag == WEAK_CHECK else f"{row['shape']} (row {row['row_id']})"
            lines.setdefault((subject, flag), f"{subject}: {flag} at {where}: {text}")
    return list(lines.values())


def _skipped_everywhere(checks: pd.DataFrame, run: Run) -> Iterator[tuple[str, bool]]:
    """A line for each of the user's kernels and functions that was skipped at every shape, and for
    each experiment in which all candidates were; with whether it lacked only a shape to run at."""
    for name, requires in {jobs.name: jobs.requires for jobs in run.experiments}.items():
        rows = checks[(checks["experiment"] == name) & (checks["kind"] != "floor")]
        is_empty = (rows["status"] == "skipped").all()
        for variant, variant_rows in rows.groupby("variant", sort=False):
            is_declared = variant in requires
            if (is_empty or is_declared) and (variant_rows["status"] == "skipped").all():
                reasons = variant_rows.sort_values("edge", ascending=False)["reason"].unique()
                lacks_a_shape = is_declared and _lacks_a_shape(
                    requires[str(variant)], variant_rows, run.setting.card
                )
                yield f"{name}/{variant}: {'; and '.join(reasons[:2])}", lacks_a_shape
        if rows.empty:
            yield f"{name}: it has no kernel or function, only floors", False


def _lacks_a_shape(requires: str, rows: pd.DataFrame, card: Card) -> bool:
    """Whether nothing but their shapes kept these rows from running. A `requires` may also rule out
    the card, or the experiment's options or parameters."""
    shape_reasons = (TOO_LARGE_FOR_THE_CPU, NO_FILE_GIVES, f"needs {requires or None}")
    settings = (
        {"multiprocessors": card.multiprocessors} | json.loads(o) | json.loads(p)
        for o, p in zip(rows["options"], rows["params"], strict=True)
    )
    is_possible = any(may_hold(requires or "1", each) for each in settings)
    is_own = (rows["kind"] == "own").all()
    return bool(is_own and is_possible and rows["reason"].str.startswith(shape_reasons).all())


def unchecked(checks: pd.DataFrame, run: Run) -> list[str]:
    return [line for line, lacks_a_shape in _skipped_everywhere(checks, run) if not lacks_a_shape]


def failures(run: Run, store: Store, tables: Iterable[str]) -> list[str]:
    """One line for each experiment that was left out, for each kernel of the user's that had no
    shape to run at, and for each candidate that failed, from the first table in which it did."""
    lines: dict[tuple[str, ...], str] = {
        (name,): f"{name}: left out: {mistake}" for name, mistake in run.mistakes.items()
    }
    broken_builds = set()
    for table in tables:
        rows, _ = read_table(store.table(table))
        for line, lacks_a_shape in _skipped_everywhere(rows, run) if table == "checks" else ():
            if lacks_a_shape:
                lines[line,] = f"{line}. So it was never run: add a shape that it takes"
        for row in rows[rows["status"].isin(FAILURES)].to_dict("records"):
            if table == "builds":
                broken_builds.add(row["build"])
                name, where = f"{row['source']} {row['defines']} {row['nvcc_flags']}".strip(), ""
            elif table == "roofs":
                name, where = f"the {row['roof']} roof", ""
            elif row["build"] in broken_builds:
                continue
            else:
                name = f"{row['experiment']}/{row['variant']} {row['params']}"
                where = f" at {row['shape']} (row {row['row_id']})"
            lines.setdefault((name,), f"{name}: {row['status']}{where}: {row['reason']}")
    return list(lines.values())
