"""The small shapes at which an experiment's kernels are checked, beside the configured ones."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import combinations_with_replacement
from typing import Any

from ridgepoint.catalog.dry_run import dry_run
from ridgepoint.errors import OperationMistake, Unsupported
from ridgepoint.plan.sweep import Sweep
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case
from ridgepoint.spec.expression import evaluate, names_in, numbers_in
from ridgepoint.spec.operation import Operation
from ridgepoint.spec.variant import Variant
from ridgepoint.store.jobs import Candidate

TWIN_SIZES = (128, 64, 32, 16, 8, 4)  # Upper limits on a small twin's sizes, tried in turn.
ROUND_SIZES = tuple(odd << shift for odd in (1, 3) for shift in range(25))
MOST_FOUND_BYTES = 64 << 20

Shape = dict[str, int]


@dataclass
class Edges:
    """`found_for` maps a case that was found to meet a `requires` to the keys of the candidates
    that have it. The other cases are for all candidates."""

    cases: list[Case]
    found_for: dict[str, list[str]] = field(default_factory=dict)


def _is_valid(operation: Operation, case: Case) -> bool:
    with suppress(OperationMistake, Unsupported, ValueError):
        operation.buffers(case)
        if operation.is_users:
            dry_run(operation.with_edges([case]), case)
        return True
    return False


def _halved(size: int, most: int) -> int:
    """Halving keeps most of what divides a size."""
    while size > most:
        size //= 2
    return size


def small_twin(operation: Operation, case: Case) -> Case:
    """The case with its sizes halved until the CPU executor takes it, as far as the problem allows.
    Where it refuses all halvings at once, they are tried one at a time."""

    def is_traceable(shape: Shape) -> bool:
        with suppress(OperationMistake, ValueError):
            return bool(operation.buffers(replace(case, shape=shape)))
        return False

    for most in TWIN_SIZES:
        if operation.work(case).fits_the_cpu:
            break
        shape = wanted = {name: _halved(size, most) for name, size in case.shape.items()}
        if not is_traceable(wanted):
            shape = case.shape
            for name, size in wanted.items():
                shape = tried if is_traceable(tried := shape | {name: size}) else shape
        case = replace(case, shape=shape)
    return case


def _shrunk(
    shape: Shape, least: Shape, sizes: Sequence[int], holds: Callable[[Shape], bool]
) -> Shape:
    """Lowers the dimensions in `least` towards those sizes, for as long as the condition holds:
    all by halves, then all to one size, then each by itself."""

    def is_better(other: Shape) -> bool:
        is_within = all(min(least[d], shape[d]) <= other[d] <= shape[d] for d in least)
        return other != shape and is_within and holds(other)

    while is_better(halves := shape | {name: shape[name] // 2 for name in least}):
        shape = halves
    for names in (list(least), *([name] for name in least)):
        shape = next(filter(is_better, (shape | dict.fromkeys(names, n) for n in sizes)), shape)
    return shape


def shapes_that_meet(
    condition: str,
    values: Mapping[str, Any],
    edges: Sequence[Shape],
    configured: Sequence[Shape],
    free: Sequence[str],
) -> Iterator[Shape]:
    """The first and the last edge shape, with the `free` dimensions changed as little as it takes.
    The second is over twice the first where it can be, so that it has several tiles."""

    def holds(shape: Shape) -> bool:
        with suppress(ValueError):
            return bool(evaluate(condition, {**values, **shape}))
        return False

    given = [*numbers_in(condition), *(values.get(name) for name in names_in(condition))]
    steps = {1, 2, 3, *(n for n in given if type(n) is int and n > 0)}
    products = {a * b * c for a, b, c in combinations_with_replacement(steps, 3)}
    known = {size for shape in (*edges, *configured) for size in shape.values()}
    sizes = sorted({*ROUND_SIZES, *known, *products, *(n + 1 for n in steps)})
    smallest: Shape = {}
    for edge in (edges[0], edges[-1]):
        least = {name: edge[name] for name in free}
        least |= {
            n: max(least[n], 2 * size + 1) for n, size in smallest.items() if size > edges[0][n]
        }
        near = (edge | {name: shape[name] for name in free} for shape in configured)
        even = (edge | dict.fromkeys(free, size) for size in reversed(sizes))
        starts = sorted((*near, *even), key=lambda s: any(s[n] < least[n] for n in free))
        if start := next(filter(holds, starts), None):
            yield (found := _shrunk(start, least, sizes, holds))
            smallest = {name: found[name] for name in free}


def _found_cases(
    sweep: Sweep, usual: Sequence[Case], candidate: Candidate, variant: Variant, card: Card
) -> list[Case]:
    """Small cases that meet the candidate's `requires`, if fewer than two `usual` ones do."""
    operation, names = sweep.operation, names_in(variant.requires)
    values = {**sweep.options, **candidate.params, "multiprocessors": card.multiprocessors}
    edges = [case.shape | candidate.fixed for case in usual]
    free = [name for name in operation.dimensions if name in names and name not in candidate.fixed]
    with suppress(ValueError):  # The check reports a mistake in the expression.
        met = sum(bool(evaluate(variant.requires, values | shape)) for shape in edges)
        if free and met < min(2, len(edges)):
            configured = [case.shape for case in sweep.cases]
            shapes = shapes_that_meet(variant.requires, values, edges, configured, free)
            return [Case(shape, sweep.options) for shape in shapes]
    return []


def edges_for(
    sweep: Sweep, candidates: Sequence[Candidate], variants: Mapping[str, Variant], card: Card
) -> Edges:
    """The operation's edge shapes, or else a small twin; those with the sizes put in that some
    kernel is limited to; and those that meet a user's `requires`."""
    operation = sweep.operation
    if operation.has_edges:
        usual = [operation.case(*sizes, **sweep.options) for sizes in operation.edge_shapes]
    else:
        large = [case for case in sweep.cases if not operation.work(case).fits_the_cpu][:1]
        twins = (small_twin(operation, case) for case in large if candidates)
        usual = [twin for twin in twins if twin not in sweep.cases]
    edges = Edges(list(usual))

    @cache
    def is_worth_checking(*sizes: int) -> bool:
        case = operation.case(*sizes, **sweep.options)
        if case in sweep.cases or not _is_valid(operation, case):
            return False
        return sum(buffer.nbytes for buffer in operation.buffers(case)) <= MOST_FOUND_BYTES

    for case in (replace(c, shape=c.shape | each.fixed) for each in candidates for c in usual):
        if case not in edges.cases and is_worth_checking(*case.shape.values()):
            edges.cases.append(case)
    for_all, searched = list(edges.cases), dict[str, list[Case]]()
    for candidate in candidates:
        variant = variants[candidate.variant]
        if candidate.skipped or not (variant.declared and variant.requires and usual):
            continue
        used = [candidate.params.get(name) for name in sorted(names_in(variant.requires))]
        if (key := f"{variant.requires} {used} {candidate.fixed}") not in searched:
            searched[key] = _found_cases(sweep, usual, candidate, variant, card)
        for case in searched[key]:
            if case not in for_all and is_worth_checking(*case.shape.values()):
                edges.cases += [] if case in edges.cases else [case]
                edges.found_for.setdefault(str(case), []).append(candidate.key)
    return edges
