"""`ridgepoint timeline`: draws what each warp of one row's kernel does when."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import Any

import pandas as pd

from ridgepoint.cli.one_row import ConfigFiles, Overrides, RowId, compile_for, find_row, study_of
from ridgepoint.errors import UserError
from ridgepoint.files import read_json
from ridgepoint.measure.timeline import HEADER, MACRO, SYMBOL, record_timeline
from ridgepoint.measure.worker import Supervisor
from ridgepoint.report.terminal import print_by_experiment, say
from ridgepoint.report.timeline import plot_timeline, totals
from ridgepoint.runner.cards import claimed
from ridgepoint.store.jobs import Build, Check
from ridgepoint.store.layout import Store
from ridgepoint.store.revisions import Revisions
from ridgepoint.tables.schema import write_table


def _compiled(check: Check, store: Store) -> dict[str, Build]:
    """The builds of the check's one candidate, by their parts."""
    compile_for(check, store)
    names = check.candidates[0].parts or {"": str(check.candidates[0].build)}
    for name in names.values():
        if (built := read_json(store.build(name)))["status"] != "ok":
            raise UserError(f"It does not compile: {built['reason']}")
    return {part: store.load(Build, name) for part, name in names.items()}


def with_marks(check: Check, store: Store) -> Check:
    """The check with its one candidate compiled again, with the marks turned on."""
    (candidate,) = check.candidates
    if candidate.skipped or not candidate.build:
        reason = candidate.skipped or "it is a library or a function, and not a CUDA source"
        raise UserError(f"This row has no timeline: {reason}.")
    marked = {}
    for build in _compiled(check, store).values():
        reads = read_json(store.build(build.name))["reads"]
        if any(state and PurePath(file).name == HEADER for file, state in reads.items()):
            if build.launchers:
                raise UserError("A host launcher has no timeline. Declare its kernel with a grid.")
            changes: Any = {
                "defines": build.defines | {MACRO: 1},
                "symbols": (*build.symbols, SYMBOL),
            }
            turned_on = Revisions(store).current(replace(build, **changes))
            store.describe_job(turned_on.name, turned_on)
            marked[build.name] = turned_on.name
    if not marked:
        raise UserError(f"{build.source} has no marks: include <{HEADER}>, and make a Track.")
    parts = {part: marked.get(name, name) for part, name in candidate.parts.items()}
    candidate = replace(candidate, build=marked.get(candidate.build, candidate.build), parts=parts)
    _compiled(check := replace(check, candidates=(candidate,)), store)
    return check


def timeline(row: RowId, configfile: ConfigFiles = None, config: Overrides = None) -> None:
    """Draw each warp role's spans over time, from the marks in one row's kernel."""
    study, wanted = study_of(configfile, config), row.partition("-")[0]
    name, _, check, _ = find_row(study.run, wanted)
    say(name)
    check, card = with_marks(check, study.store), study.run.setting.card
    with claimed(check.setting, study.cards_argument) as found, closing(Supervisor()) as supervisor:
        task = partial(record_timeline, check, study.store, found.index)
        launches, failed, _ = supervisor.run(task, study.timeout_s)
    if failed:
        raise UserError(f"{failed[0]['status']}: {failed[0]['reason']}")
    notes, rows = (
        [f"One call on {card.name}, with L2 cold. The marks take some time themselves."],
        [],
    )
    if card.is_cpu:
        notes = [
            "Run on the CPU executor: the order of the spans is real, and their times are not."
        ]
    for number, launch in enumerate(launches, 1):
        kernel = launch["kernel"] + (f" (launch {number})" if len(launches) > 1 else "")
        rows += [{"kernel": kernel, **span} for span in launch["spans"]]
        if launch["spans"] and launch["logged_blocks"] < launch["blocks"]:
            notes.append(f"{kernel}: only the first {launch['logged_blocks']:,} blocks are logged.")
    if not rows:
        raise UserError("No warp made a Track." if launches else "It cannot run at this shape.")
    folder, spans = study.store.root / "timelines" / wanted, pd.DataFrame(rows)
    write_table(folder / "spans.parquet", rows, {"card": {"name": card.name}, "row": name})
    title = f"{check.candidates[0].variant} at {check.cases[0]}"
    plot_timeline(spans, title, [*notes, name], folder / "timeline")
    print_by_experiment(totals(spans))
    say("\n".join(("", *notes, f"Plot: {folder}/timeline.png. Every span: {folder}/spans.csv.")))
