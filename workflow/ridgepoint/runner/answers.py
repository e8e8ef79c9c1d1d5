"""Runs the pipeline in another process, and gives the answer that `--json` prints."""

from collections.abc import Sequence
from contextlib import chdir, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from ridgepoint.errors import UserError
from ridgepoint.files import module_command, python_path
from ridgepoint.measure import open_log
from ridgepoint.runner.preloading import for_plots, for_tables, importing, prepare
from ridgepoint.runner.resume import without_live_runs
from ridgepoint.runner.starting import planned_by
from ridgepoint.store.jobs import Run
from ridgepoint.store.layout import Store

if TYPE_CHECKING:
    from ridgepoint.report.answer import Answer


def answer_of(command: Sequence[str], strict: bool) -> "Answer":
    """Runs a Snakemake command."""
    note, has_finished = planned_by(command, {}, partial(prepare, *for_tables()))
    from ridgepoint.report.answer import answer_for

    with chdir(note["folder"]):
        store = Store(Path(note["store"]))
        return answer_for(store.load(Run, note["run"]), store, has_finished, strict)


def _write_outputs(run: Run, store: Store, target: str) -> None:
    """Writes the tables and prints the summary, as `snakemake tables` would after the last race.
    If `target` is "all", it draws the plots too."""
    from ridgepoint.runner import job

    for table in ("builds", "checks", "timings"):
        if not store.stamp(table, run.key).exists():
            job.aggregate(store.root, table, run.key)
    if target == "all" and not store.stamp("plots", run.key).exists():
        job.plot(store.root, run.key)
    with suppress(typer.Exit):  # The answer lists what failed.
        job.summarise(store.root, run.key, target)


def direct_answer(configfile: Path, plots: bool, strict: bool) -> "Answer":
    """Compiles, checks and times a config's kernels without Snakemake, in a child process. While it
    waits, this process imports what it needs to write the tables, which it then does."""
    command = module_command("runner.direct", configfile)
    imports = [*for_tables(), *importing("ridgepoint.runner.job")]
    if plots:
        imports += for_plots()
    with without_live_runs(needs_locks=False):
        variables = {"PYTHONPATH": python_path()} | open_log.preloading()
        note, has_finished = planned_by(command, variables, partial(prepare, *imports))
        if not has_finished:
            raise UserError("The run did not finish. The messages above say why.")
        from ridgepoint.report.answer import answer_for

        store = Store(Path(note["store"]))
        run = store.load(Run, note["run"])
        _write_outputs(run, store, "all" if plots else "tables")
        return answer_for(run, store, True, strict)
