"""Calls a candidate in this very process, for a profiler or a sanitizer to watch."""

from contextlib import closing

from ridgepoint.device.context import Context
from ridgepoint.errors import Unsupported
from ridgepoint.measure.bench import Bench
from ridgepoint.measure.entrants import enter
from ridgepoint.measure.worker import Progress
from ridgepoint.plan.catalog import load_operation
from ridgepoint.plan.jobs import Check
from ridgepoint.plan.store import Store


def call_alone(job: Check, device: Context, store: Store, choice: str = "") -> int:
    """Once to warm up and once to be profiled, at each case. Gives the number of cases that ran.

    The buffers have no guard bands, which would hide an overrun from a sanitizer.
    `choice` picks one of a library's algorithms.
    """
    ran, progress = 0, Progress(lambda message: None, {})
    for case in job.cases:
        operands = load_operation(job.operation).operands(case)
        try:
            with closing(Bench(device, job.setting.tools["operands"], operands, guard=0)) as bench:
                bench.draw(job.setting.seed)
                for entrant in enter(job, case, bench, store, progress):
                    if choice and not entrant.row["id"].endswith(f"/{choice}"):
                        continue
                    print(f"Calling it at {case}.", flush=True)
                    program, build = entrant.program, entrant.candidate.build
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
