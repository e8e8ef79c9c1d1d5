"""The short table of winners, and the list of failures."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ridgepoint.report.source import Measurements
from ridgepoint.store.layout import Store
from ridgepoint.tables.rank import Standing, standings, tunables
from ridgepoint.tables.schema import FAILURES, read_table

MOST_FAILURES = 20
WIDEST_TIE = 0.02


def shown(value: Any, form: str) -> str:
    return "" if pd.isna(value) else format(value, form)


def case_name(row: Any, separator: str = ", ") -> str:
    """The shape with any names from a preset, whose cases can differ in their layout alone."""
    names = [] if pd.isna(row["problem"]) else row["problem"].split(", ")
    return separator.join([row["shape"], *names])


def against_peer(standing: Standing) -> str:
    """Wide intervals can overlap where the medians are far apart, and that is no tie."""
    if (speedup := standing.speedup) is None:
        return ""
    overlap = " (tie)" if abs(speedup - 1) <= WIDEST_TIE else " (imprecise)"
    return f"{speedup:.2f}x{overlap if standing.tie else ''}"


def against_reference(standing: Standing) -> str:
    return "" if (ratio := standing.against_reference) is None else f"{ratio:.2f}x"


def tuning(row: Any, timings: pd.DataFrame) -> str:
    """The row's values of the parameters that its series sweeps."""
    same = (timings["race"] == row["race"]) & (timings["series"] == row["series"])
    return settings(row, tunables(timings[same & (timings["variant"] == row["variant"])]))


def settings(row: Any, names: Iterable[str]) -> str:
    """The row's values of these parameters, without those left on `auto`."""
    params = json.loads(row["params"])
    return " ".join(
        f"{name}={params[name]}" for name in names if params.get(name, "auto") != "auto"
    )


def winner_rows(timings: pd.DataFrame) -> list[dict[str, str]]:
    races = dict(list(timings.groupby("race")))
    return [
        {
            "experiment": (winner := standing.winner)["experiment"],
            "shape": case_name(winner),
            "mode": winner["mode"],
            "cache": shown(winner["cache"], ""),
            "winner": winner["series"],
            "µs": shown(winner["time_us"], ",.2f"),
            "mJ": shown(1000 * winner["joules_per_call"], ",.2f"),
            "ns a token": shown(winner["ns_per_token"], ",.1f"),
            "of floor": shown(standing.share_of_floor, ".0%"),
            "of datasheet": shown(winner["share_of_datasheet"], ".0%"),
            "ours vs peer": against_peer(standing),
            "vs reference": against_reference(standing),
            "error/bound": shown(winner["error_over_bound"], ".2f"),
            "flags": winner["flags"],
            "tuning": tuning(winner, races[winner["race"]]),
        }
        for standing in standings(timings)
    ]


def failures(store: Store, tables: Iterable[str]) -> list[str]:
    """One line for each candidate that failed, from the first table in which it did."""
    lines: dict[tuple[str, ...], str] = {}
    broken_builds = set()
    for table in tables:
        rows, _ = read_table(store.table(table))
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


def _console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    return console


def _print_table(title: str, rows: Sequence[Mapping[str, str]]) -> None:
    """Prints the rows without their first column, which the title replaces, and without empty
    columns."""
    console = _console()
    columns = [name for name in list(rows[0])[1:] if any(row[name] for row in rows)]
    if console.width < 150 and "tuning" in columns:
        columns.remove("tuning")  # It stands in report.html.
    table = Table(title=Text(title), title_justify="left", box=box.SIMPLE_HEAD)
    for name in columns:
        is_number = rows[0][name].lstrip("+-")[:1].isdigit() and name != "shape"
        table.add_column(name, justify="right" if is_number else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(row[name]) for name in columns))
    console.print(table)


def print_by_experiment(rows: Sequence[Mapping[str, str]]) -> None:
    for experiment in dict.fromkeys(row["experiment"] for row in rows):
        _print_table(experiment, [row for row in rows if row["experiment"] == experiment])


def print_winners(measurements: Measurements, experiments: Collection[str]) -> None:
    timings = measurements.timings
    rows = winner_rows(timings[timings["experiment"].isin(experiments)])
    print_by_experiment(rows)
    for line in (measurements.origin, *measurements.warnings):
        print(line)


def listed(title: str, lines: Sequence[str]) -> str:
    """The lines under their count, or an empty string if there are none."""
    shown_lines = list(lines[:MOST_FAILURES])
    if len(lines) > MOST_FAILURES:
        shown_lines.append(f"and {len(lines) - MOST_FAILURES} more; the tables have them all.")
    return "\n  ".join((f"\n{len(lines)} {title}:", *shown_lines)) + "\n" if lines else ""


def print_failures(lines: list[str]) -> None:
    print(listed("failed", lines), end="")
    if any(" (row " in line for line in lines):
        print("`ridgepoint rerun ROW`, with this run's --configfile if any, runs one by itself.")
