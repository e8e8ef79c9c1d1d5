"""Where the time of a call with several launches goes.

Launches overlap, so none has a time of its own. Each is given what it adds to the launches before
it, which are timed as a call by themselves. So the parts add up to the whole call.
"""

import json
from collections.abc import Callable
from dataclasses import replace

from ridgepoint.measure.timing.timer import Timer, Timing
from ridgepoint.spec.arguments import buffers_named
from ridgepoint.spec.launch import (
    ExternalCall,
    GemmEx,
    HostCall,
    Launch,
    Matmul,
    Memset,
    Program,
    Step,
)
from ridgepoint.spec.operation import Work

ROUNDS, BUDGET_S = 9, 0.5


def _name(step: Step) -> str:
    match step:
        case Launch():
            return step.name or step.kernel
        case ExternalCall() | HostCall():
            return step.name
        case Matmul() | GemmEx():
            return f"cuBLAS with {step.w}"
    return "memset" if isinstance(step, Memset) else "copy"


def _uses(step: Step) -> set[str]:
    if isinstance(step, Launch | HostCall):
        return buffers_named(step.arguments)
    if isinstance(step, ExternalCall):
        return set(step.uses)
    return {getattr(each, "buffer", each) for each in vars(step).values()}


def described(program: Program, work: Work) -> list[tuple[str, int]]:
    """The name and the useful bytes of each step. An operand counts for the last step that is given
    it, since an earlier one may only prefetch it or write a few rows. A prepared copy stands for
    the operands that it is made from."""
    sources: dict[str, set[str]] = {}
    for used in map(_uses, program.prepare):
        for made in used & {buffer.name for buffer in program.buffers}:
            sources.setdefault(made, set()).update(used)
    last: dict[str, int] = {}
    for place, step in enumerate(program.steps):
        last |= {name: place for given in _uses(step) for name in sources.get(given, [given])}
    return [
        (_name(step), Work(tuple(b for b in work.buffers if last.get(b.name) == place), 0).nbytes)
        for place, step in enumerate(program.steps)
    ]


def breakdown(program: Program, work: Work, timer: Timer, timing_of: Callable[..., Timing]) -> str:
    """As JSON: the `name`, the `bytes` and the `time_us` of each step."""
    steps = described(program, work)
    timings = [
        timing_of(program=replace(program, steps=program.steps[:count]))
        for count in range(1, len(steps) + 1)
    ]
    timer.sample(timings, "breakdown", ROUNDS, BUDGET_S)
    ends = [timing.estimate("breakdown").median for timing in timings]
    for timing in timings:
        timing.graph.close()
    return json.dumps(
        [
            {"name": name, "bytes": nbytes, "time_us": round(end - start, 3)}
            for (name, nbytes), start, end in zip(steps, [0, *ends], ends, strict=False)
        ]
    )
