"""Runs a config's builds, checks and races without Snakemake, to record them in less card time.

Call it as `python -m tools.batch CONFIG build check race`. The jobs and their results
are the pipeline's own, so `snakemake` then only makes the tables. Unlike in the pipeline,
several checks share the card.
"""

import multiprocessing
import os
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, suppress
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
from ridgepoint.store.layout import Store

CHECKS_AT_ONCE = 6
_FORK = multiprocessing.get_context("fork")


def _log_to(log: Path) -> None:
    log.parent.mkdir(exist_ok=True)
    sys.stdout.flush()
    with log.open("w") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())


def _compile(store: Store, build: str) -> None:
    _log_to(store.log(build))
    with as_sentences():
        build_job.compile_build(store.root, build)


def _run_all(jobs: Iterable[Callable[[], None]], at_once: int) -> None:
    """Runs each job in a process of its own. One that fails stays to do."""
    waiting, running = list(jobs), list[BaseProcess]()
    while waiting or running:
        while waiting and len(running) < at_once:
            running.append(_FORK.Process(target=waiting.pop(0)))
            running[-1].start()
        wait([process.sentinel for process in running])
        running = [process for process in running if process.is_alive()]


def _measure_all(
    study: Study, card: FoundDevice, stage: str, keys: Iterable[str], at_once: int
) -> None:
    """Each of so many stations takes the next job that has no result, until none is left."""
    store, taken = study.store, _FORK.Value("i", 0)
    todo = [key for key in keys if not store.measured(stage, key).exists()]

    def next_key() -> str | None:
        with taken.get_lock():
            taken.value += 1
            return todo[taken.value - 1] if taken.value <= len(todo) else None

    def work() -> None:
        with closing(Station("fork", card)) as station:
            for key in iter(next_key, None):
                _log_to(store.log(key))
                with suppress(SystemExit), as_sentences():
                    station.measure(store, stage, key, study.timeout_s, "")

    _run_all([work] * at_once, at_once)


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
        todo = (build.name for build in slowest_first if not store.result(build).exists())
        _run_all((partial(_compile, store, name) for name in todo), os.cpu_count() or 1)
    for preparation in for_measuring(libraries):
        prepare(preparation)
    with claimed(run.setting, study.cards_argument) as card:
        if "check" in stages:
            _measure_all(study, card, "checks", run.checks, CHECKS_AT_ONCE)
        if "race" in stages:
            _measure_all(study, card, "roofs", [run.roofs.key] if run.roofs else [], 1)
            _measure_all(study, card, "races", run.races, 1)


if __name__ == "__main__":
    with as_sentences():
        typer.run(main)
