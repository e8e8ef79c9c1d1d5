"""`ridgepoint rerun`: runs one row of the tables again, from the sources as they are now."""

import itertools
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from ridgepoint.build import job as build_job
from ridgepoint.errors import UserError
from ridgepoint.files import read_json
from ridgepoint.measure import profilers
from ridgepoint.plan.space import canonical
from ridgepoint.runner import job
from ridgepoint.runner.cards import claimed
from ridgepoint.runner.study import Study, open_study
from ridgepoint.store.jobs import Check, Race, Run, row_id
from ridgepoint.store.layout import Store


def find_row(run: Run, wanted: str) -> tuple[str, Check, Race | None]:
    """A row's name, and a check and a race that hold only its candidate."""
    for experiment in run.experiments:
        races = {race.check.key: race for race in experiment.races}
        for check in (*experiment.checks, experiment.edge_check):
            for case in check.cases:
                for candidate in check.candidates:
                    if row_id(experiment.name, case, candidate) != wanted:
                        continue
                    alone = replace(check, cases=(case,), candidates=(candidate,))
                    race = races.get(check.key)
                    race = race and replace(race, check=alone, edge_check=alone.key)
                    name = f"{experiment.name}/{candidate.variant} {canonical(candidate.params)}"
                    return f"{name} at {case}", alone, race
    raise UserError(
        f"The config has no row {wanted!r}. Take one from the column row_id, "
        "and give the --configfile and --config of that run."
    )


def _compile(check: Check, store: Store) -> None:
    """Compiles what the check needs, and prints the whole log of a compile that fails."""
    executor = check.setting.executor
    if executor and not store.build(executor, "so").exists():
        build_job.compile_executor(store.root, executor)
    for name in check.builds:
        log = store.log(name)
        if not store.build(name).exists():
            log.parent.mkdir(exist_ok=True)
            with log.open("w") as file, redirect_stdout(file):
                build_job.compile_build(store.root, name)
        if read_json(store.build(name))["status"] != "ok" and log.exists():
            print(log.read_text(errors="replace").strip())


def _measured(study: Study, stage: str, planned: Check | Race, choice: str) -> list[dict[str, Any]]:
    store = study.store
    store.describe_job(planned.key, planned)
    job.measure(store.root, stage, planned.key, study.timeout_s, study.cards_argument)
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
    _compile(check, study.store)
    if not (ncu or sanitize):
        rows = _measured(study, "checks", check, choice)
        if race and any(row["status"] == "ok" for row in rows):
            rows += _measured(study, "races", race, choice)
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
    row: Annotated[str, typer.Argument(help="From the list of failures, or the column row_id.")],
    configfile: Annotated[list[Path] | None, typer.Option(help="As for snakemake.")] = None,
    config: Annotated[list[str] | None, typer.Option(help="KEY=VALUE, as for snakemake.")] = None,
    ncu: Annotated[bool, typer.Option("--ncu", help="Profile one call with ncu.")] = False,
    sanitize: Annotated[bool, typer.Option("--sanitize", help="Use compute-sanitizer.")] = False,
) -> None:
    """Compile, check and time one row again. The tables stay as they are."""
    pairs = [pair.partition("=") for pair in config or ()]
    if bare := [key for key, sign, _ in pairs if not sign]:
        raise UserError(f"--config takes KEY=VALUE, not {bare[0]!r}.")
    study = open_study(configfile or (), {key: value for key, _, value in pairs})
    if not _succeeds(study, row, ncu, sanitize):
        raise typer.Exit(1)
