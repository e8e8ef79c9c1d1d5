"""`ridgepoint rerun`: runs one row of the tables again, from the sources as they are now."""

import itertools
from contextlib import closing
from typing import Annotated, Any

import pandas as pd
import typer

from ridgepoint.cli.answering import Json, answering
from ridgepoint.cli.one_row import ConfigFiles, Overrides, RowId, compile_for, find_row, study_of
from ridgepoint.errors import UserError
from ridgepoint.files import read_json
from ridgepoint.measure import profilers
from ridgepoint.report.answer import Answer, as_rows, has_a_wrong_row
from ridgepoint.runner.cards import claimed
from ridgepoint.runner.station import Station
from ridgepoint.runner.study import Study
from ridgepoint.store.jobs import Check, Race
from ridgepoint.tables.aggregate import flat_row, timing_rows
from ridgepoint.tables.schema import COLUMNS, FAILURES


def _measured(
    study: Study, station: Station, planned: Check | Race, choice: str
) -> list[dict[str, Any]]:
    store, stage = study.store, "races" if isinstance(planned, Race) else "checks"
    store.describe_job(planned.key, planned)
    station.measure(store, stage, planned.key, study.timeout_s, study.cards_argument)
    rows = read_json(store.measured(stage, planned.key))["rows"]
    return [row for row in rows if row["id"].endswith(f"/{choice}")] or rows


def _outcome(row: dict[str, Any]) -> str:
    if row["status"] != "ok":
        return f"{row['status']}: {row['reason']}"
    if "time_us" in row:
        interval = f"{row['time_low_us']:,.2f} to {row['time_high_us']:,.2f}"
        return f"{row['mode']}: {row['time_us']:,.2f} µs ({interval}) {row['flags']}".strip()
    share = row["error_over_bound"]
    if row["reason"]:
        return f"ok, but flagged: {row['reason']}"
    return "ok" if share is None else f"ok: its largest error is {share:.2f} of the bound"


def _answer(rows: list[dict[str, Any]], table: str, check: Check) -> Answer:
    found = pd.DataFrame(rows).reindex(columns=[*COLUMNS[table], *check.cases[0].shape])
    failed = [_outcome(row) for row in rows if row["status"] in FAILURES]
    is_right = not failed and any(row["status"] == "ok" for row in rows)
    return Answer(
        verdict="wrong" if has_a_wrong_row(found) else "right" if is_right else "could not tell",
        failed=failed,
        unchecked=[] if failed or is_right else list(map(_outcome, rows)),
        rows=as_rows(found),
    )


def _run_again(study: Study, row: str, ncu: bool, sanitize: bool) -> Answer:
    wanted, _, choice = row.partition("-")
    name, experiment, check, race = find_row(study.run, wanted)
    for tool in itertools.compress(("ncu", "compute-sanitizer"), (ncu, sanitize)):
        profilers.find_tool(tool, check.setting.card.is_cpu)
        if choice == "tuned":
            raise UserError("A race picks this row's algorithms. Take a row that ends in a number.")
    print(name, flush=True)
    compile_for(check, study.store)
    if not (ncu or sanitize):
        with closing(Station()) as station:
            rows = _measured(study, station, check, choice)
            print("\n".join(map(_outcome, rows)))
            if race and any(row["status"] == "ok" for row in rows):
                rows = _measured(study, station, race, choice)
                print("\n".join(map(_outcome, rows)))
                return _answer(list(timing_rows(experiment, race, rows, {})), "timings", check)
        rows = [flat_row(row, experiment, check) | {"edge": check.edge} for row in rows]
        return _answer(rows, "checks", check)

    with claimed(check.setting, study.cards_argument) as found:
        watched = (check, study.store, [str(found.index), f"--choice={choice}"], study.timeout_s)
        tools = profilers.SANITIZERS if sanitize else ()
        results = [profilers.sanitize(row, tool, *watched) for tool in tools]
        if ncu:
            results.append(profilers.profile(*watched, study.store.root / "profiles" / wanted))
    return Answer(verdict="right" if all(results) else "wrong")


def rerun(
    row: RowId,
    configfile: ConfigFiles = None,
    config: Overrides = None,
    ncu: Annotated[bool, typer.Option("--ncu", help="Profile one call with ncu.")] = False,
    sanitize: Annotated[bool, typer.Option("--sanitize", help="Use compute-sanitizer.")] = False,
    as_json: Json = False,
) -> None:
    """Compile, check and time one row again. The tables stay as they are."""

    def work() -> Answer:
        return _run_again(study_of(configfile, config), row, ncu, sanitize)

    if as_json:
        answering(work, as_json)
    answer = work()
    raise typer.Exit(answer.verdict == "wrong" or bool(answer.failed))
