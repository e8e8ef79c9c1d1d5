"""The target `profile`: ncu's counters for the leader of each series."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from ridgepoint.errors import UserError
from ridgepoint.measure import profilers
from ridgepoint.measure.counters import counters_of
from ridgepoint.measure.worker import Row
from ridgepoint.report.cells import case_name, profile_cells
from ridgepoint.report.terminal import listed, print_by_experiment, say
from ridgepoint.runner.cards import claimed
from ridgepoint.store.checked import read_checked, write_checked
from ridgepoint.store.jobs import Check, Run, row_id
from ridgepoint.store.keys import key_of
from ridgepoint.store.layout import Store
from ridgepoint.tables.rank import in_strictest_mode, leaders
from ridgepoint.tables.schema import COLUMNS, read_table, write_table

_COPIED = [name for name in COLUMNS["profiles"] if name in COLUMNS["timings"]]


def _leaders(run: Run, timings: pd.DataFrame) -> Iterator[tuple[Row, Check, str]]:
    """Each leader's row, a check that holds only its candidate, and its library's algorithms."""
    best = in_strictest_mode(leaders(timings[timings["kind"] != "floor"]))
    for row in best.astype(object).where(best.notna(), None).to_dict("records"):
        check, wanted = run.races[row["race"]].check, row["row_id"].partition("-")[0]
        matching = (
            c for c in check.candidates if row_id(row["experiment"], check.cases[0], c) == wanted
        )
        alone = replace(check, candidates=(next(matching),))
        yield {name: row[name] for name in _COPIED}, alone, row["algorithms"] or ""


def _counters(check: Check, algorithms: str, store: Store, timeout_s: float, cards: str) -> Row:
    """Keeps them by content, so that an edit profiles only what it changed."""
    path = store.cache("profiles") / f"{key_of(check.key, algorithms)}.json"
    if kept := read_checked(path):
        return kept
    with claimed(check.setting, cards) as found:
        options = [str(found.index), f"--algorithms={algorithms}"]
        counters = counters_of(check, store, options, timeout_s)
    if counters["status"] == "ok":
        write_checked(path, counters)
    return counters


def profile_leaders(run: Run, store: Store, timeout_s: float, cards: str) -> None:
    """Writes and prints the table. A leader that ncu fails on is a row, unless it fails on all."""
    profilers.find_tool("ncu", run.setting.card.is_cpu)
    timings, provenance = read_table(store.table("timings"))
    rows, todo = list[Row](), list(_leaders(run, timings))
    for number, (row, check, algorithms) in enumerate(todo, 1):
        name = f"{row['experiment']}/{row['series']} at {case_name(row)}"
        print(f"Profiling {number} of {len(todo)}: {name}", flush=True)
        row |= _counters(check, algorithms, store, timeout_s, cards) | {"name": name}
        read, written = (row.get(f"dram_{way}_bytes") for way in ("read", "written"))
        if read is not None and written is not None:
            row["moved_over_useful"] = (read + written) / row["bytes"]
        rows.append({"moved_over_useful": None} | row)
    if not (profiled := [row for row in rows if row["status"] == "ok"]):
        raise UserError(
            f"{rows[0]['reason']}." if rows else "Nothing was timed, so nothing is profiled."
        )
    write_table(store.table("profiles"), rows, provenance)
    store.write_stamp("profiles", run.key)
    print_by_experiment(
        [{"experiment": row["experiment"]} | profile_cells(row) for row in profiled]
    )
    say(f"\nTable: {store.table('profiles')}. {store.page} has these figures too.")
    say(
        listed("not profiled", [f"{r['name']}: {r['reason']}" for r in rows if r["status"] != "ok"])
    )
