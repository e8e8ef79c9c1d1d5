"""`ridgepoint rerun`: runs one row of the tables again, from the sources as they are now."""

import itertools
from contextlib import closing
from typing import Annotated, Any

import typer

from ridgepoint.cli.one_row import ConfigFiles, Overrides, RowId, compile_for, find_row, study_of
from ridgepoint.errors import UserError
from ridgepoint.files import read_json
from ridgepoint.measure import profilers
from ridgepoint.runner.cards import claimed
from ridgepoint.runner.station import Station
from ridgepoint.runner.study import Study
from ridgepoint.store.jobs import Check, Race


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


def _succeeds(study: Study, row: str, ncu: bool, sanitize: bool) -> bool:
    """Runs the row, and returns whether it passed."""
    wanted, _, choice = row.partition("-")
    name, check, race = find_row(study.run, wanted)
    for tool in itertools.compress(("ncu", "compute-sanitizer"), (ncu, sanitize)):
        profilers.find_tool(tool, check.setting.card.is_cpu)
        if choice == "tuned":
            raise UserError("A race picks this row's algorithms. Take a row that ends in a number.")
    print(name, flush=True)
    compile_for(check, study.store)
    if not (ncu or sanitize):
        with closing(Station()) as station:
            rows = _measured(study, station, check, choice)
            if race and any(row["status"] == "ok" for row in rows):
                rows += _measured(study, station, race, choice)
        print("\n".join(map(_outcome, rows)))
        return all(row["status"] in ("ok", "skipped") for row in rows)

    with claimed(check.setting, study.cards_argument) as found:
        watched = (check, study.store, [str(found.index), f"--choice={choice}"], study.timeout_s)
        tools = profilers.SANITIZERS if sanitize else ()
        results = [profilers.sanitize(row, tool, *watched) for tool in tools]
        if ncu:
            results.append(profilers.profile(*watched, study.store.root / "profiles" / wanted))
    return all(results)


def rerun(
    row: RowId,
    configfile: ConfigFiles = None,
    config: Overrides = None,
    ncu: Annotated[bool, typer.Option("--ncu", help="Profile one call with ncu.")] = False,
    sanitize: Annotated[bool, typer.Option("--sanitize", help="Use compute-sanitizer.")] = False,
) -> None:
    """Compile, check and time one row again. The tables stay as they are."""
    if not _succeeds(study_of(configfile, config), row, ncu, sanitize):
        raise typer.Exit(1)
