"""Picks what a call runs: the table's best that the call allows, or else the heuristic's choice."""

import itertools
import math
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from ridgepoint.errors import Unsupported, require
from ridgepoint.files import project_root
from ridgepoint.plan.space import choose_points, products_of
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Program, matmuls, require_fit, with_matmuls
from ridgepoint.spec.operation import Operation
from ridgepoint.spec.parameters import FLAGS
from ridgepoint.spec.variant import Variant
from ridgepoint.store.dispatch import DispatchTable, Ranked, read_dispatch_table, table_name
from ridgepoint.store.layout import Store


class TableWarning(UserWarning):
    """A dispatch table, or an entry of it, is not used."""


class SlowCallWarning(UserWarning):
    """No tuned kernel and no library takes a call, so it runs on a teaching variant."""


@dataclass(frozen=True)
class Allowed:
    """What a call permits. `packed` names its Packed operands. `well_aligned` says that all
    arrays are aligned as a saved cuBLASLt algorithm needs."""

    chained: bool = False
    atomic: bool = False
    fast_accumulation: bool = False
    packed: frozenset[str] = frozenset()
    well_aligned: bool = True


@dataclass(frozen=True)
class Chosen:
    variant: Variant
    params: Params
    program: Program
    chained: bool
    source: str
    passed_over: tuple[str, ...] = ()  # Why each better choice cannot run.


def _identity(operation: Operation, case: Case) -> Hashable:
    """What makes two cases the same for dispatch: the operands' shapes and the options with
    choices. So 8x1024 tokens equal 1x8192, and neither a pitch nor a factor like alpha counts."""
    kinds = tuple(case.options[name] for name, o in operation.options.items() if o.choices)
    return kinds, tuple(o.shape for o in operation.buffers(Case(case.shape, case.options)))


@dataclass(frozen=True)
class Table:
    """A dispatch table. `source` is table or recorded."""

    source: str
    content: DispatchTable
    _rankings: dict[str, dict[int, dict[Hashable, tuple[Ranked, ...]]]] = field(
        default_factory=dict
    )

    def ranking(self, operation: Operation, case: Case) -> tuple[Ranked, ...]:
        """Most cases are told apart by the product of their sizes, which is quicker to find."""
        if (location := operation.location) not in self._rankings:
            found = self._rankings.setdefault(location, {})
            for entry in self.content.entries:
                has_sizes = set(entry.shape) == set(operation.dimensions)
                if entry.operation == table_name(operation) and has_sizes:
                    its = operation.case(*map(entry.shape.__getitem__, operation.dimensions))
                    its = replace(its, options=its.options | entry.options)
                    as_large = found.setdefault(math.prod(its.shape.values()), {})
                    as_large.setdefault(_identity(operation, its), entry.ranking)
        rankings = self._rankings[location].get(math.prod(case.shape.values()))
        return rankings.get(_identity(operation, case), ()) if rankings else ()


def table_for(card: Card, cublas: str, given: Path | None) -> Table | None:
    """The given table, or else the recorded one, if it is valid here."""
    recorded = Store(project_root() / "results" / "recorded" / card.slug).dispatch_table
    for source, path in (("table", given), ("recorded", recorded if recorded.exists() else None)):
        if path is not None:
            table = read_dispatch_table(path)
            if not (objection := table.objection(card.name, cublas)):
                return Table(source, table)
            warnings.warn(f"{path} is not used: {objection}.", TableWarning, stacklevel=3)
    return None


def _untuned(
    operation: Operation, allowed: Allowed, first: str, tuning: Params
) -> Iterator[Ranked]:
    """The choices for a case that is in no table. If weights are Packed, variants that can
    repack them come first."""
    mode, variants = "chained" if allowed.chained else "serial", operation.dispatchable

    def ranked(name: str, params: Params) -> Ranked:
        return Ranked(name, {**params, **(tuning if name == first else {})}, mode, 0)

    if allowed.packed:
        yield from (ranked(each.name, each.packing) for each in variants.values() if each.packing)
    names = dict.fromkeys(filter(None, (first, *(operation.untuned or variants))))
    yield from (ranked(name, {}) for name in names)


def _params(ranked: Ranked, source: str, variant: Variant, case: Case) -> Params:
    """All of a choice's parameters. Those from a table are checked."""
    if (source == "heuristic" or not ranked.params) and not variant.condition:
        flags = {FLAGS: variant.flags} if variant.source else {}
        return {**variant.defaults, **flags, **ranked.params}
    swept = replace(variant, sweep=(ranked.params,))
    points = choose_points(products_of(swept, names=[*case.shape, *case.options]), [case])
    require(bool(points), f"needs {variant.condition}")
    return points[0][0]


def _reads_in_time(program: Program, operands: Iterable[Buffer], allowed: Allowed) -> bool:
    """Whether a chained launch waits before it reads any weights that may change. Not only the
    kernel just before it can still be writing them: so can any that this one has overtaken."""
    constants = {operand.name for operand in operands if operand.role is Role.CONSTANT}
    return (constants if program.read_early is None else program.read_early) <= allowed.packed


def _realised(
    ranked: Ranked, source: str, operation: Operation, case: Case, card: Card, allowed: Allowed
) -> Chosen:
    """Builds the program for a choice. Raises Unsupported if this call cannot take it, and
    ValueError if no call could."""
    if (variant := operation.dispatchable.get(ranked.variant)) is None:
        raise ValueError(f"this release cannot call {ranked.variant!r}")
    require(allowed.chained or ranked.mode != "chained", "needs chained=True")
    params, chained = _params(ranked, source, variant, case), ranked.mode == "chained"
    require(not (objection := variant.objection(card, case.options, params)), objection)
    program = variant.program(case, params, card)
    if chained and not _reads_in_time(program, operands := operation.buffers(case), allowed):
        program = variant.program(case, params := {**params, **variant.waiting}, card)
        chained = _reads_in_time(program, operands, allowed)
    require_fit(program, card)
    if ranked.algorithms:
        require(allowed.well_aligned, "needs arrays that are aligned to 256 bytes")
        pairs = zip(matmuls(program), ranked.algorithms, strict=True)
        program = with_matmuls(program, [replace(step, algorithm=saved) for step, saved in pairs])
    read = program.prepared_from
    require(read <= allowed.packed, f"needs {', '.join(sorted(read))} to be Packed")
    require(allowed.atomic or not program.atomic, "needs atomic=True")
    require(allowed.fast_accumulation or program.accuracy != "fast", "needs fast accumulation")
    return Chosen(variant, params, program, chained, source)


def choose(
    operation: Operation,
    case: Case,
    card: Card,
    table: Table | None,
    allowed: Allowed,
    require_support: Callable[[Program], None] = lambda program: None,
    first: str = "",
    tuning: Params | None = None,
) -> Chosen:
    """`first` names the variant to try first where the table has no choice. `tuning` has parameters
    of that variant, for a situation that no race times: the table is then passed over."""
    table = None if tuning else table
    listed = [(table.source, each) for each in table.ranking(operation, case)] if table else []
    untuned = (("heuristic", each) for each in _untuned(operation, allowed, first, tuning or {}))
    objections: list[str] = []
    for source, ranked in itertools.chain(listed, untuned):
        try:
            chosen = _realised(ranked, source, operation, case, card, allowed)
            require_support(chosen.program)
            return replace(chosen, passed_over=tuple(objections)) if objections else chosen
        except Unsupported as objection:
            objections.append(f"{ranked.variant} {objection}")
        except ValueError as error:
            message = f"A choice for {operation.name} at {case} is passed over: {error}"
            warnings.warn(message, TableWarning, stacklevel=2)
    raise ValueError(f"Nothing can run {operation.name} at {case}: {'; '.join(objections)}")
