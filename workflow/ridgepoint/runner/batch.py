"""Does a run's builds, checks and races without Snakemake: for a round of a guided search, and to
record a run in less card time. The jobs and their results are the pipeline's own."""

import multiprocessing
import os
import sys
from collections.abc import Callable, Container, Iterable
from contextlib import closing, suppress
from functools import partial
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from ridgepoint.build import job as build_job
from ridgepoint.device.probe import FoundDevice
from ridgepoint.errors import as_sentences
from ridgepoint.runner.cards import claimed
from ridgepoint.runner.station import Station
from ridgepoint.store.jobs import Run
from ridgepoint.store.layout import Store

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
    """Runs each job in a process of its own. A job that fails leaves no result, so the next run
    repeats it."""
    waiting, running = list(jobs), list[BaseProcess]()
    while waiting or running:
        while waiting and len(running) < at_once:
            running.append(_FORK.Process(target=waiting.pop(0)))
            running[-1].start()
        wait([process.sentinel for process in running])
        running = [process for process in running if process.is_alive()]


def _measure_stage(
    store: Store, timeout_s: float, card: FoundDevice, stage: str, keys: Iterable[str], at_once: int
) -> None:
    """Each of so many stations takes the next job that has no result, until none is left."""
    taken = _FORK.Value("i", 0)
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
                    station.measure(store, stage, key, timeout_s, "")

    _run_all([work] * at_once, at_once)


def build_all(run: Run, store: Store) -> None:
    slowest_first = sorted(run.builds, key=lambda build: not build.launchers)
    todo = (build.name for build in slowest_first if not store.result(build).exists())
    _run_all((partial(_compile, store, name) for name in todo), len(os.sched_getaffinity(0)))


def measure_all(
    run: Run,
    store: Store,
    timeout_s: float,
    cards: str,
    stages: Container[str],
    checks_at_once: int = 1,
) -> None:
    """`stages` are among checks, roofs and races. Only checks may share the card."""
    keys = {"checks": run.checks, "roofs": [run.roofs.key] if run.roofs else [], "races": run.races}
    with claimed(run.setting, cards) as card:
        for stage in (stage for stage in keys if stage in stages):
            at_once = checks_at_once if stage == "checks" else 1
            _measure_stage(store, timeout_s, card, stage, keys[stage], at_once)
