"""What the verbs that take one row of the tables share: options, finding it, compiling it."""

from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ridgepoint.build import job as build_job
from ridgepoint.errors import UserError
from ridgepoint.files import read_json
from ridgepoint.plan.space import canonical
from ridgepoint.runner.study import Study, open_study
from ridgepoint.store.jobs import Check, ExperimentJobs, Race, Run, row_id
from ridgepoint.store.layout import Store

RowId = Annotated[str, typer.Argument(help="From the list of failures, or the column row_id.")]
ConfigFiles = Annotated[list[Path] | None, typer.Option(help="As for snakemake.")]
Overrides = Annotated[list[str] | None, typer.Option(help="KEY=VALUE, as for snakemake.")]


def study_of(configfile: list[Path] | None, config: list[str] | None) -> Study:
    pairs = [pair.partition("=") for pair in config or ()]
    if bare := [key for key, sign, _ in pairs if not sign]:
        raise UserError(f"--config takes KEY=VALUE, not {bare[0]!r}.")
    return open_study(configfile or (), {key: value for key, _, value in pairs})


def find_row(run: Run, wanted: str) -> tuple[str, ExperimentJobs, Check, Race | None]:
    """A row's name and experiment, and a check and a race that hold only its candidate."""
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
                    return f"{name} at {case}", experiment, alone, race
    raise UserError(
        f"The config has no row {wanted!r}. Take one from the column row_id, "
        "and give the --configfile and --config of that run."
    )


def compile_for(check: Check, store: Store) -> None:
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
