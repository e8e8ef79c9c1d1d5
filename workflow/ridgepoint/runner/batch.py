"""Runs a config's builds, checks and races without Snakemake, to record them in less card time.

Call it as `python -m ridgepoint.runner.batch CONFIG build check race`. The jobs and their results
are the pipeline's own, so `snakemake` then only makes the tables. Unlike in the pipeline,
several checks share the card.
"""

import multiprocessing
import os
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path

import typer

from ridgepoint.build import job as build_job
from ridgepoint.device.probe import FoundDevice
from ridgepoint.errors import UserError, as_sentences
from ridgepoint.runner.cards import claimed
from ridgepoint.runner.server import for_measuring, prepare
from ridgepoint.runner.serving import libraries_of
from ridgepoint.runner.station import Station
from ridgepoint.runner.study import Study, open_study

CHECKS_AT_ONCE = 6
_FORK = multiprocessing.get_context("fork")


def _logged(log: Path, work: Callable[[], None]) -> None:
    log.parent.mkdir(exist_ok=True)
    with log.open("w") as file, as_sentences():
        os.dup2(file.fileno(), sys.stdout.fileno())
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


def _measure(study: Study, card: FoundDevice, stage: str, key: str) -> None:
    with closing(Station("fork", card)) as station:
        station.measure(study.store, stage, key, study.timeout_s, "")


def _plan(config: Path) -> tuple[Study, list[str]]:
    study = open_study([config], {})
    return study, list(libraries_of(study.run))


def main(config: Path, stages: list[str]) -> None:
    # Planning imports the operations. A worker must import them itself, to note what they read.
    with ProcessPoolExecutor(1, _FORK) as planner:
        study, libraries = planner.submit(_plan, config).result()
    run, store = study.run, study.store
    if run.setting.card.is_cpu:
        raise UserError("This needs a GPU. Without one, run `snakemake`.")
    if "build" in stages:
        slowest_first = sorted(run.builds, key=lambda build: not build.launchers)
        builds = (
            (store.result(b), partial(build_job.compile_build, store.root, b.name))
            for b in slowest_first
        )
        _run_all(study, builds, os.cpu_count() or 1)
    for preparation in for_measuring(libraries):
        prepare(preparation)
    with claimed(run.setting, study.cards_argument) as card:

        def measure_all(stage: str, keys: Iterable[str], at_once: int) -> None:
            jobs = (
                (store.measured(stage, k), partial(_measure, study, card, stage, k)) for k in keys
            )
            _run_all(study, jobs, at_once)

        if "check" in stages:
            measure_all("checks", run.checks, CHECKS_AT_ONCE)
        if "race" in stages:
            measure_all("roofs", [run.roofs.key] if run.roofs else [], 1)
            measure_all("races", run.races, 1)


if __name__ == "__main__":
    with as_sentences():
        typer.run(main)
