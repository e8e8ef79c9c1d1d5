"""Lets a cuBLASLt peer try every algorithm on offer, for each of its calls."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from ridgepoint.errors import require
from ridgepoint.measure.bench import Bench
from ridgepoint.spec.case import Value
from ridgepoint.spec.launch import Program, matmuls, with_matmuls

if TYPE_CHECKING:
    from ridgepoint.device.gpu import Gpu

KEPT_OF_A_SEARCH, SCREENING_CALLS = 12, 3


def _search(program: Program, bench: Bench, build: str | None) -> list[str]:
    """The algorithms that are fastest in a rough screening on warm operands. They are checked
    and timed later."""
    gpu, (step,) = cast("Gpu", bench.device), matmuls(program)
    deadline, times = time.monotonic() + step.search_s, {}
    for algorithm in gpu.cublaslt.beyond_the_list(step, bench.views(program, build)):
        if algorithm:
            call = bench.call(with_matmuls(program, [replace(step, algorithm=algorithm)]), build)
            with suppress(gpu.cublaslt.Refusal):
                call()
                with closing(gpu.timed_graph([call], [call] * SCREENING_CALLS, False)) as graph:
                    times[algorithm] = graph.run()
        if time.monotonic() > deadline:
            break
    return sorted(times, key=times.__getitem__)[:KEPT_OF_A_SEARCH]


def library_choices(
    program: Program, bench: Bench, build: str | None = None, searched: Sequence[str] | None = None
) -> list[tuple[Program, dict[str, Value]]]:
    """Expands a program into one for each algorithm: with every call's first algorithm, with its
    second, and so on.

    A search finds other algorithms each time, so a race reuses those that its check `searched`.
    """
    if not (steps := matmuls(program)):
        return [(program, {})]
    library, views = cast("Gpu", bench.device).cublaslt, bench.views(program, build)
    if steps[0].search_s:
        offers = [_search(program, bench, build) if searched is None else searched]
        require(bool(offers[0]), "the search found nothing beyond the heuristic's list")
    else:
        offers = [library.offered(step, views) for step in steps]
    choices = []
    for i in range(max(map(len, offers))):
        places = (min(i, len(offer) - 1) for offer in offers)
        chosen = (
            replace(step, choice=place, algorithm=offer[place])
            for step, offer, place in zip(steps, offers, places, strict=True)
        )
        traits = library.describe(offers[0][i]) if len(offers) == 1 else {}
        choices.append((with_matmuls(program, chosen), {"choice": i, **traits}))
    return choices


def saved_algorithms(program: Program) -> str | None:
    return ",".join(step.algorithm for step in matmuls(program)) or None


def best_combination(
    checked: Sequence[Program], times: Callable[[list[Program]], list[float]]
) -> Program:
    """Tunes one call at a time within the whole program, among the algorithms in `checked`."""
    best = matmuls(checked[0])
    for call in range(len(best)):
        steps = dict.fromkeys(matmuls(program)[call] for program in checked)
        tries = [[*best[:call], step, *best[call + 1 :]] for step in steps]
        found = times([with_matmuls(checked[0], each) for each in tries])
        best = tries[found.index(min(found))]
    return with_matmuls(checked[0], best)
