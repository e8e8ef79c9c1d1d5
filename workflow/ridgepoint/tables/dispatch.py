"""Makes the dispatch table from a run's timings."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from ridgepoint.plan.catalog import load_operation, shipped_operations
from ridgepoint.plan.dispatch import Entry, Ranked, Table
from ridgepoint.plan.operation import Variant
from ridgepoint.plan.parameters import FLAGS
from ridgepoint.tables.rank import Row, in_order_of_choice, timed

MODES = ("serial", "chained")


def _ranked(row: Row, variant: Variant) -> Ranked:
    params = json.loads(row["params"])
    own = {name: params[name] for name in (*variant.parameters, FLAGS) if name in params}
    own |= {n: v for n, v in variant.decided(row["decision"]).items() if own.get(n) == "auto"}
    saved: list[str] = [] if pd.isna(row["algorithms"]) else row["algorithms"].split(",")
    return Ranked(variant.name, own, row["mode"], round(row["time_us"], 3), tuple(saved))


def _ranking(race: pd.DataFrame) -> Iterator[Ranked]:
    """The best of each kind that a call may have to choose between, down to one that any allows."""
    variants = load_operation(race["operation"].iloc[0]).dispatchable
    seen = set()
    for row in in_order_of_choice(race):
        params = json.loads(row["params"])
        # Its place in cuBLASLt's list does not name an algorithm.
        is_unnamed = "choice" in params and pd.isna(row["algorithms"])
        demands = (
            row["mode"] == "chained",
            row["prepared"],
            params.get("reduction") == "atomic",
            row["accuracy"] == "fast",
            "choice" in params,  # The best alignment.
        )
        if not is_unnamed and demands not in seen:
            seen.add(demands)
            yield _ranked(row, variants[row["variant"]])
            if not any(demands):
                return


def _width(race: pd.DataFrame) -> tuple[int, int]:
    return race["variant"].nunique(), len(race)


def dispatch_table(timings: pd.DataFrame, provenance: Mapping[str, Any]) -> Table:
    """Times compare only within a race. Of several at one case, the widest counts."""
    rows = timed(timings)
    rows = rows[rows["mode"].isin(MODES) & rows["operation"].isin(shipped_operations())]
    entries = []
    for _, case in rows.groupby(["operation", "shape", "options"]):
        first = case.iloc[0]
        operation = load_operation(first["operation"])
        races = case[case["variant"].isin(operation.dispatchable)].groupby("race", sort=False)
        race = max((its for _, its in races), key=_width, default=None)
        if race is not None and (ranking := tuple(_ranking(race))):
            shape = {name: int(first[name]) for name in operation.dimensions}
            entries.append(Entry(operation.name, shape, json.loads(first["options"]), ranking))
    versions = {name: provenance["versions"].get(name, "") for name in ("cublas", "nvcc")}
    versions["driver"] = provenance["card"]["driver"]
    return Table(provenance["card"]["name"], versions, tuple(provenance["commits"]), tuple(entries))
