"""Compiles, checks and times a planned run's kernels without Snakemake, which saves its start-up.

`ridgepoint bench` and each round of a guided search use `run_in_turn`. tools/batch.py uses
`measure_all`, which can run several checks on the GPU at once.
"""

import os
from collections.abc import Callable, Collection, Container, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from ridgepoint.build import job as build_job
from ridgepoint.build.sass import write_sass
from ridgepoint.device.probe import FoundDevice
from ridgepoint.errors import UserError, as_sentences
from ridgepoint.measure.processes import flush_outputs
from ridgepoint.runner.cards import claimed
from ridgepoint.runner.forks import FORK, run_all
from ridgepoint.runner.station import KINDS, Station
from ridgepoint.store.jobs import Build, Run
from ridgepoint.store.layout import Store

STDOUT = 1
# Creating a CUDA context takes half a second. So while nvcc runs, up to MOST_READY workers create
# theirs ahead of their jobs. More would save more time, but each idle context takes GPU memory.
MOST_READY = 3


@contextmanager
def _logging_to(log: Path) -> Iterator[None]:
    log.parent.mkdir(exist_ok=True)
    flush_outputs()
    with os.fdopen(os.dup(STDOUT)) as before, log.open("w") as file:
        os.dup2(file.fileno(), STDOUT)
        try:
            yield
        finally:
            flush_outputs()
            os.dup2(before.fileno(), STDOUT)


def _compile(compile_one: Callable[[Path, str], None], store: Store, name: str) -> None:
    with _logging_to(store.log(name)), as_sentences():
        compile_one(store.root, name)


def compile_all(builds: Collection[Build], store: Store) -> None:
    """A job that fails leaves no result, so the next run repeats it."""
    slowest_first = sorted(builds, key=lambda build: not build.launchers)
    jobs = {build.executor: build_job.compile_executor for build in slowest_first if build.executor}
    jobs |= {build.name: build_job.compile_build for build in slowest_first}
    todo = (name for name in jobs if not store.build(name).exists())
    cores = len(os.sched_getaffinity(0))
    run_all((partial(_compile, jobs[name], store, name) for name in todo), cores)
    write_sass(builds, store, cores)


def _keys_to_measure(run: Run, store: Store) -> dict[str, list[str]]:
    """The keys of the jobs that have no result yet, by stage."""
    return {
        stage: [key for key in keys if not store.measured(stage, key).exists()]
        for stage, keys in run.keys_by_stage.items()
    }


def _measure(station: Station, store: Store, stage: str, key: str, timeout_s: float) -> None:
    with _logging_to(store.log(f"{stage}-{key}")):
        station.measure(store, stage, key, timeout_s, "")


def run_in_turn(
    run: Run,
    store: Store,
    timeout_s: float,
    cards: str,
    before_compiling: Callable[[], None] = lambda: None,
) -> None:
    """Compiles, and then runs one check or race at a time. The first few jobs get their
    CUDA contexts early: see MOST_READY. That stops at the first job that takes times, which must
    have the only context on the GPU, or its times are flagged `shared_card`."""
    keys = _keys_to_measure(run, store)
    todo = [(stage, key) for stage in keys for key in keys[stage]]
    early = [] if run.setting.card.is_cpu else todo[: min(MOST_READY, len(keys["checks"]) + 1)]
    with claimed(run.setting, cards) as card, ExitStack() as stack:
        stations = [Station("fork", card) for _ in range(len(early) or 1)]
        for station in stations:
            stack.callback(station.close)
        with _logging_to(store.log("getting-ready")):
            jobs = (store.load(KINDS[stage], key) for stage, key in early)
            waits = [s.get_ready(store, job, cards) for s, job in zip(stations, jobs, strict=False)]
        before_compiling()
        compile_all(run.builds, store)
        if missing := [build.name for build in run.builds if not store.result(build).exists()]:
            raise UserError(f"{missing[0]} left no result. See {store.log(missing[0])}.")
        if not all(is_ready() for is_ready in waits):
            # A GPU in exclusive-process mode allows one context. So each job makes its own later.
            for station in stations:
                station.close()
        for stage, key in todo:
            _measure(stations[0], store, stage, key, timeout_s)
            if len(stations) > 1:  # The last station takes all the jobs that are left.
                stations.pop(0).close()


def _measure_stage(
    store: Store, timeout_s: float, card: FoundDevice, stage: str, keys: list[str], at_once: int
) -> None:
    """Runs one stage's jobs in `at_once` processes, each of which takes the next that is left."""
    taken = FORK.Value("i", 0)

    def next_key() -> str | None:
        with taken.get_lock():
            taken.value += 1
            return keys[taken.value - 1] if taken.value <= len(keys) else None

    def work() -> None:
        with closing(Station("fork", card)) as station:
            for key in iter(next_key, None):
                with suppress(SystemExit), as_sentences():
                    _measure(station, store, stage, key, timeout_s)

    run_all([work] * at_once, at_once)


def measure_all(
    run: Run, store: Store, timeout_s: float, cards: str, stages: Container[str], at_once: int
) -> None:
    """Runs the jobs of `stages`, which are among checks, roofs and races. Up to `at_once` checks
    share the GPU. A job that takes times has it alone."""
    with claimed(run.setting, cards) as card:
        for stage, keys in _keys_to_measure(run, store).items():
            if stage in stages:
                _measure_stage(
                    store, timeout_s, card, stage, keys, at_once if stage == "checks" else 1
                )
