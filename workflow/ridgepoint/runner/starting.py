"""Starts the pipeline in another process, and finds out afterwards which run it planned."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import chdir, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from ridgepoint.config.layers import read_layer, require_within_limits
from ridgepoint.errors import UserError
from ridgepoint.files import module_command, project_root, python_path, read_json, write_json
from ridgepoint.measure import open_log
from ridgepoint.runner.preloading import for_plots, for_tables, importing, prepare
from ridgepoint.runner.resume import without_live_runs
from ridgepoint.store.jobs import Run
from ridgepoint.store.layout import Store

if TYPE_CHECKING:
    from ridgepoint.report.answer import Answer

_NOTE = "RIDGEPOINT_NOTE"  # Names the file in which that process says what it planned.


def snakemake_command(configfiles: Sequence[Path], arguments: Sequence[str]) -> list[str]:
    # Snakemake takes seconds to start, and would name no line for a syntax error.
    files = [*filter(Path.exists, [Path("config.yaml")]), *configfiles]
    require_within_limits(files, any(word.startswith("only=") for word in arguments))
    for file in configfiles:
        read_layer(file)
    command = [sys.executable, "-m", "snakemake"]
    if configfiles:
        command += ["--configfile", *map(str, configfiles)]
    snakefile = "Snakefile" if Path("Snakefile").exists() else str(project_root() / "Snakefile")
    return [*command, "--snakefile", snakefile, "--cores", "1", *arguments]


def leave_note(**said: str) -> None:
    if path := os.environ.get(_NOTE):
        write_json(Path(path), said | {"folder": str(Path.cwd())})


def _planned_by(
    command: Sequence[str], variables: Mapping[str, str], meanwhile: Callable[[], None]
) -> tuple[dict[str, str], bool]:
    """Runs the command, which prints where `print` does. Returns its note, and whether it ended
    well."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "note.json")
        sys.stdout.flush()
        environment = {**os.environ, **variables, _NOTE: str(file)}
        with subprocess.Popen(command, env=environment, stdout=sys.stdout) as process:
            meanwhile()
        note = read_json(file) if file.exists() else {}
    if "run" not in note:
        raise UserError(note.get("error", "No run was planned. The messages above say why."))
    return note, process.returncode == 0


def answer_of(command: Sequence[str], strict: bool) -> "Answer":
    """Runs a Snakemake command."""
    note, has_finished = _planned_by(command, {}, partial(prepare, *for_tables()))
    from ridgepoint.report.answer import answer_for

    with chdir(note["folder"]):
        store = Store(Path(note["store"]))
        return answer_for(store.load(Run, note["run"]), store, has_finished, strict)


def _write_outputs(run: Run, store: Store, target: str) -> None:
    """Does the last rules of the Snakefile's target of this name."""
    from ridgepoint.runner import job

    for table in ("builds", "checks", "timings"):
        if not store.stamp(table, run.key).exists():
            job.aggregate(store.root, table, run.key)
    if target == "all" and not store.stamp("plots", run.key).exists():
        job.plot(store.root, run.key)
    with suppress(typer.Exit):  # The answer lists what failed.
        job.summarise(store.root, run.key, target)


def direct_answer(configfile: Path, plots: bool, strict: bool) -> "Answer":
    """Runs a config with runner/direct.py. This process imports pandas meanwhile, and then writes
    the tables."""
    command = module_command("runner.direct", configfile)
    imports = [*for_tables(), *importing("ridgepoint.runner.job"), *for_plots() * plots]
    with without_live_runs():
        variables = {"PYTHONPATH": python_path()} | open_log.preloading()
        note, has_finished = _planned_by(command, variables, partial(prepare, *imports))
        if not has_finished:
            raise UserError("The run did not finish. The messages above say why.")
        from ridgepoint.report.answer import answer_for

        store = Store(Path(note["store"]))
        run = store.load(Run, note["run"])
        _write_outputs(run, store, "all" if plots else "tables")
        return answer_for(run, store, True, strict)
