"""Calls a candidate in this process, without a worker, for a profiler or a sanitizer to watch."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import typer

from ridgepoint.catalog.loading import load_operation
from ridgepoint.device.context import Context
from ridgepoint.errors import Unsupported, as_sentences
from ridgepoint.measure.bench import Bench
from ridgepoint.measure.programs import Runnable, runnable_candidates
from ridgepoint.measure.task import open_device
from ridgepoint.measure.worker import Progress
from ridgepoint.spec.launch import matmuls, with_matmuls
from ridgepoint.store.jobs import Check
from ridgepoint.store.layout import Store

NOTHING_RAN = 3  # The exit status where the candidate was skipped at every case.


def _chosen(runnables: Iterable[Runnable], choice: str, algorithms: str) -> Iterator[Runnable]:
    for runnable in runnables:
        if algorithms:
            pairs = zip(matmuls(runnable.program), algorithms.split(","), strict=True)
            steps = (replace(step, algorithm=algorithm) for step, algorithm in pairs)
            yield replace(runnable, program=with_matmuls(runnable.program, steps))
            return
        if not choice or runnable.row["id"].endswith(f"/{choice}"):
            yield runnable


def ready_calls(
    job: Check, device: Context, store: Store, choice: str = "", algorithms: str = ""
) -> Iterator[tuple[Bench, Runnable]]:
    """The candidate at each case at which it can run, on operands that have been drawn.

    The buffers have no guard bands, which would hide an overrun from a sanitizer. `choice` picks
    one of a library's algorithms by its place, and `algorithms` are those of a row of timings.
    """
    progress = Progress(lambda message: None, {})
    operation, seed = load_operation(job.operation), job.setting.seed
    # With algorithms from a check, a search is not repeated.
    found = {"candidate": job.candidates[0].key, "algorithms": algorithms, "params": {"choice": 0}}
    for case in job.cases:
        operands = operation.buffers(case)
        try:
            with closing(Bench(device, job.setting.tools["operands"], operands, guard=0)) as bench:
                bench.draw(seed, operation.timed_trial, [operation.timed_inputs(case, seed)])
                runnables = runnable_candidates(job, case, bench, store, progress, [found])
                for runnable in _chosen(runnables, choice, algorithms):
                    yield bench, runnable
        except Unsupported as reason:
            print(f"Skipped at {case}: {reason}")
    for row in progress.settled.values():
        print(f"{row['status']} at {row['id'].partition('/')[0]}: {row['reason']}")


def main(root: Path, key: str, index: int, choice: str = "", algorithms: str = "") -> None:
    """Calls it twice at each case: to warm up, and to be profiled."""
    store, has_run = Store(root), False
    check = store.load(Check, key)
    device = open_device(check.setting, store, index)
    for bench, runnable in ready_calls(check, device, store, choice, algorithms):
        program, build = runnable.program, runnable.candidate.build
        case = runnable.row["id"].partition("/")[0]
        print(f"Calling it at {case}.", flush=True)
        try:
            call = bench.call(program, build)
            for is_profiled in (False, True):
                bench.reset(program, build)
                with device.profiled(is_profiled):
                    call()
            has_run = True
        except Unsupported as reason:
            print(f"Skipped at {case}: {reason}")
    if not has_run:
        raise typer.Exit(NOTHING_RAN)


if __name__ == "__main__":
    with as_sentences():
        typer.run(main)
