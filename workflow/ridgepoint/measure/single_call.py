"""Calls a candidate in this process, without a worker, for a profiler or a sanitizer to watch."""

from contextlib import closing
from pathlib import Path

import typer

from ridgepoint.catalog.loading import load_operation
from ridgepoint.device.context import Context
from ridgepoint.errors import Unsupported, as_sentences
from ridgepoint.measure.bench import Bench
from ridgepoint.measure.programs import runnable_candidates
from ridgepoint.measure.task import open_device
from ridgepoint.measure.worker import Progress
from ridgepoint.store.jobs import Check
from ridgepoint.store.layout import Store

NOTHING_RAN = 3  # The exit status where the candidate was skipped at every case.


def call_alone(job: Check, device: Context, store: Store, choice: str = "") -> int:
    """Calls it twice at each case: to warm up, and to be profiled. Returns how many cases ran.

    The buffers have no guard bands, which would hide an overrun from a sanitizer. `choice` picks
    one of a library's algorithms.
    """
    ran, progress = 0, Progress(lambda message: None, {})
    operation, seed = load_operation(job.operation), job.setting.seed
    for case in job.cases:
        operands = operation.buffers(case)
        try:
            with closing(Bench(device, job.setting.tools["operands"], operands, guard=0)) as bench:
                bench.draw(seed, operation.timed_trial, [operation.timed_inputs(case, seed)])
                for runnable in runnable_candidates(job, case, bench, store, progress):
                    if choice and not runnable.row["id"].endswith(f"/{choice}"):
                        continue
                    print(f"Calling it at {case}.", flush=True)
                    program, build = runnable.program, runnable.candidate.build
                    call = bench.call(program, build)
                    for is_profiled in (False, True):
                        bench.reset(program, build)
                        with device.profiled(is_profiled):
                            call()
                    ran += 1
        except Unsupported as reason:
            print(f"Skipped at {case}: {reason}")
    for row in progress.settled.values():
        print(f"{row['status']} at {row['id'].partition('/')[0]}: {row['reason']}")
    return ran


def main(root: Path, key: str, index: int, choice: str = "") -> None:
    store = Store(root)
    check = store.load(Check, key)
    if not call_alone(check, open_device(check.setting, store, index), store, choice):
        raise typer.Exit(NOTHING_RAN)


if __name__ == "__main__":
    with as_sentences():
        typer.run(main)
