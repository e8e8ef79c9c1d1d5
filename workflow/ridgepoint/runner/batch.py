"""Runs a config's builds, checks and races without Snakemake, to record them in less card time.

Call it as `python -m ridgepoint.runner.batch CONFIG build check race`. The jobs and their results
are the pipeline's own, so `snakemake` then only makes the tables. Workers are forked from one
process that has imported the libraries, and several checks share the card.
"""

import importlib
import importlib.util
import multiprocessing
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext, redirect_stdout
from functools import partial
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path

import typer

from ridgepoint.build import job as build_job
from ridgepoint.errors import UserError, as_sentences
from ridgepoint.measure import worker
from ridgepoint.runner import job
from ridgepoint.runner.cards import claimed
from ridgepoint.runner.study import Study, open_study

CHECKS_AT_ONCE = 6
PRELOADED = (
    "ml_dtypes",
    "torch",
    "ridgepoint.device.gpu",
    "ridgepoint.device.cublaslt",
    "ridgepoint.measure.race",
)
_FORK = multiprocessing.get_context("fork")


def _logged(log: Path, work: Callable[[], None]) -> None:
    log.parent.mkdir(exist_ok=True)
    with log.open("w") as file, redirect_stdout(file), as_sentences():
        work()


def _run_all(study: Study, jobs: Iterable[tuple[Path, Callable[[], None]]], at_once: int) -> None:
    """Runs each job that has no result in a process of its own. One that fails stays to do."""
    waiting = [(result, work) for result, work in jobs if not result.exists()]
    running: list[BaseProcess] = []
    while waiting or running:
        while waiting and len(running) < at_once:
            result, work = waiting.pop(0)
            running.append(_FORK.Process(target=_logged, args=(study.store.log(result.stem), work)))
            running[-1].start()
        wait([process.sentinel for process in running])
        running = [process for process in running if process.is_alive()]


def _measurements(
    study: Study, stage: str, keys: Iterable[str]
) -> list[tuple[Path, Callable[[], None]]]:
    measure = partial(job.measure, study.store.root, stage, timeout_s=study.timeout_s, cards="")
    return [(study.store.measured(stage, key), partial(measure, key)) for key in keys]


def main(config: Path, stages: list[str]) -> None:
    # Planning imports the operations. A worker must import them itself, to note what they read.
    with ProcessPoolExecutor(1, _FORK) as planner:
        study = planner.submit(open_study, [config], {}).result()
    run, store = study.run, study.store
    if run.setting.card.is_cpu:
        raise UserError("This needs a GPU. Without one, run `snakemake`.")
    if "build" in stages:
        slowest_first = sorted(run.builds, key=lambda build: build.headers is None)
        builds = (
            (store.result(b), partial(build_job.compile_build, store.root, b.name))
            for b in slowest_first
        )
        _run_all(study, builds, os.cpu_count() or 1)
    for name in filter(importlib.util.find_spec, PRELOADED):
        importlib.import_module(name)
    worker.PROCESSES = _FORK
    with claimed(run.setting, study.cards_argument) as card:
        job.claimed = lambda *_: nullcontext(card)  # type: ignore[attr-defined, assignment]
        if "check" in stages:
            _run_all(study, _measurements(study, "checks", run.checks), CHECKS_AT_ONCE)
        if "race" in stages:
            roofs = _measurements(study, "roofs", [run.roofs.key] if run.roofs else [])
            _run_all(study, [*roofs, *_measurements(study, "races", run.races)], 1)


if __name__ == "__main__":
    with as_sentences():
        typer.run(main)
