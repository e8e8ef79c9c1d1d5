"""Makes the dispatch table from a run's timings."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from ridgepoint.catalog.loading import load_operation, shipped_operations
from ridgepoint.files import locate, operation_name
from ridgepoint.measure.checking.notes import FAILS_ON_EXTREMES, LESS_PRECISE
from ridgepoint.spec.parameters import FLAGS
from ridgepoint.spec.variant import Variant
from ridgepoint.store.dispatch import DispatchTable, Entry, Ranked, migrated, table_name
from ridgepoint.tables.rank import in_order_of_choice, timed
from ridgepoint.tables.ratios import Row

MODES = ("serial", "chained")


def _ranked(row: Row, variant: Variant) -> Ranked:
    params = json.loads(row["params"])
    kept = {name: params[name] for name in (*variant.parameters, FLAGS) if name in params}
    kept |= {n: v for n, v in json.loads(row["decided"]).items() if kept.get(n) == "auto"}
    saved: list[str] = [] if pd.isna(row["algorithms"]) else row["algorithms"].split(",")
    return Ranked(variant.name, kept, row["mode"], round(row["time_us"], 3), tuple(saved))


def _ranking(race: pd.DataFrame, variants: Mapping[str, Variant]) -> Iterator[Ranked]:
    """The fastest row for each combination of demands on a call, down to one that demands
    nothing."""
    seen = set()
    for row in in_order_of_choice(_sound(race)):
        demands = (
            row["mode"] == "chained",
            row["prepared"],
            row["atomic"],
            row["accuracy"] == "fast",
            pd.notna(row["algorithms"]),  # A saved algorithm needs the best alignment.
        )
        if demands not in seen:
            seen.add(demands)
            yield _ranked(row, variants[row["variant"]])
            if not any(demands):
                return


def _preference(race: pd.DataFrame) -> tuple[bool, int, int]:
    return bool((race["cache"] == "resident").any()), race["variant"].nunique(), len(race)


def _sound(race: pd.DataFrame) -> pd.DataFrame:
    """The rows without those that a check has flagged, unless that leaves none."""
    is_flagged = race["flags"].str.contains(f"{LESS_PRECISE}|{FAILS_ON_EXTREMES}", na=False)
    return race if is_flagged.all() else race[~is_flagged]


def _locations(provenance: Mapping[str, Any]) -> dict[str, str]:
    """The folder of each operation, by its name. Two operations of one name get no entries, since
    the rows do not say which is which."""
    folders = [
        s
        for s in provenance.get("sources", shipped_operations())
        if (locate(s) / "operation.py").is_file()
    ]
    names = [operation_name(folder) for folder in folders]
    return {n: folder for n, folder in zip(names, folders, strict=True) if names.count(n) == 1}


def dispatch_table(timings: pd.DataFrame, provenance: Mapping[str, Any]) -> DispatchTable:
    """Times compare only within a race. If several races have the same case, a resident one
    counts, since a model's activations are in L2; and then the one with the most variants."""
    rows, locations = timed(timings), _locations(provenance)
    rows = rows[rows["mode"].isin(MODES) & rows["operation"].isin(locations)]
    entries = []
    for _, case in rows.groupby(["operation", "shape", "options"]):
        first = case.iloc[0]
        operation = load_operation(locations[first["operation"]])
        races = case[case["variant"].isin(operation.dispatchable)].groupby("race", sort=False)
        race = max((race_rows for _, race_rows in races), key=_preference, default=None)
        if race is not None and (ranking := tuple(_ranking(race, operation.dispatchable))):
            shape = {name: int(first[name]) for name in operation.dimensions}
            entry = Entry(table_name(operation), shape, json.loads(first["options"]), ranking)
            entries.append(migrated(entry))  # An earlier release may have made the timings.
    versions = {name: provenance["versions"].get(name, "") for name in ("cublas", "nvcc")}
    versions["driver"] = provenance["card"]["driver"]
    return DispatchTable(
        provenance["card"]["name"], versions, tuple(provenance["commits"]), tuple(entries)
    )
