"""Gives a peer on cuBLASLt its best: every algorithm on offer, for each of its calls."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from ridgepoint.measure.bench import Bench
from ridgepoint.plan.launch import Matmul, Program, matmuls
from ridgepoint.plan.operation import Value

if TYPE_CHECKING:
    from ridgepoint.device.gpu import Gpu


def _with_choices(program: Program, choices: Sequence[int]) -> Program:
    left = iter(choices)
    steps = (replace(s, choice=next(left)) if isinstance(s, Matmul) else s for s in program.steps)
    return replace(program, steps=tuple(steps))


def library_choices(
    program: Program, bench: Bench, build: str | None = None
) -> list[tuple[Program, dict[str, Value]]]:
    """What it stands for: a program with each call's first algorithm, its second, and so on."""
    if not matmuls(program):
        return [(program, {})]
    library, views = cast("Gpu", bench.device).cublaslt, bench.views(program, build)
    offers = [library.algorithms(step, views) for step in matmuls(program)]
    return [
        (
            _with_choices(program, [min(i, len(offer) - 1) for offer in offers]),
            {"choice": i, **(offers[0][i] if len(offers) == 1 else {})},
        )
        for i in range(max(map(len, offers)))
    ]


def best_combination(
    checked: Sequence[Program], times: Callable[[list[Program]], list[float]]
) -> Program:
    """Tunes one call at a time within the whole program, among the algorithms in `checked`."""
    best = [step.choice for step in matmuls(checked[0])]
    for call in range(len(best)):
        choices = sorted({matmuls(program)[call].choice for program in checked})
        tries = [[*best[:call], choice, *best[call + 1 :]] for choice in choices]
        found = times([_with_choices(checked[0], each) for each in tries])
        best = tries[found.index(min(found))]
    return _with_choices(checked[0], best)
