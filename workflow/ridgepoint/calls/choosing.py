"""Picks what a call runs: the table's best that the call allows, or else the heuristic's choice."""

import warnings
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ridgepoint.errors import Unsupported, require
from ridgepoint.files import project_root
from ridgepoint.plan.space import choose_points, products_of
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Program, matmuls, require_fit, with_matmuls
from ridgepoint.spec.operation import Operation
from ridgepoint.spec.variant import Variant
from ridgepoint.store.dispatch import DispatchTable, Ranked, read_dispatch_table, table_name
from ridgepoint.store.layout import Store


class TableWarning(UserWarning):
    """A dispatch table, or an entry of it, is not used."""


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


def table_for(card: Card, cublas: str, given: Path | None) -> tuple[str, DispatchTable] | None:
    """The given table, or else the recorded one, if it is valid here; with "table" or "recorded"
    to say which."""
    recorded = Store(project_root() / "results" / "recorded" / card.slug).dispatch_table
    for source, path in (("table", given), ("recorded", recorded if recorded.exists() else None)):
        if path is not None:
            table = read_dispatch_table(path)
            if not (objection := table.objection(card.name, cublas)):
                return source, table
            warnings.warn(f"{path} is not used: {objection}.", TableWarning, stacklevel=3)
    return None


def _identity(operation: Operation, case: Case) -> Hashable:
    """What makes two cases the same for dispatch: the operands' shapes and the options with
    choices. So 8x1024 tokens equal 1x8192, and a factor such as alpha does not count."""
    kinds = tuple(case.options[name] for name, o in operation.options.items() if o.choices)
    return kinds, tuple(operand.shape for operand in operation.buffers(case))


def _ranking(table: DispatchTable, operation: Operation, case: Case) -> tuple[Ranked, ...]:
    wanted = _identity(operation, case)
    for entry in table.entries:
        if entry.operation == table_name(operation) and set(entry.shape) == set(
            operation.dimensions
        ):
            its = operation.case(*map(entry.shape.__getitem__, operation.dimensions))
            if _identity(operation, replace(its, options=its.options | entry.options)) == wanted:
                return entry.ranking
    return ()


def _untuned(operation: Operation, allowed: Allowed) -> Iterator[Ranked]:
    """The choices for a case that is in no table. If weights are Packed, variants that can
    repack them come first."""
    mode = "chained" if allowed.chained else "serial"
    if allowed.packed:
        packing = (variant for variant in operation.dispatchable.values() if variant.packing)
        yield from (Ranked(variant.name, dict(variant.packing), mode, 0) for variant in packing)
    yield from (Ranked(name, {}, mode, 0) for name in operation.untuned or operation.dispatchable)


def _realised(
    ranked: Ranked, source: str, operation: Operation, case: Case, card: Card, allowed: Allowed
) -> Chosen:
    """Builds the program for a choice. Raises Unsupported if this call cannot take it, and
    ValueError if no call could."""
    if (variant := operation.dispatchable.get(ranked.variant)) is None:
        raise ValueError(f"this release cannot call {ranked.variant!r}")
    products = products_of(
        replace(variant, sweep=(ranked.params,)), names=[*case.shape, *case.options]
    )
    points = choose_points(products, [case])
    require(bool(points), f"needs {variant.condition}")
    ((params, _),) = points
    require(not (objection := variant.objection(card, case.options, params)), objection)
    program = variant.program(case, params, card)
    require_fit(program, card)
    if ranked.algorithms:
        require(allowed.well_aligned, "needs arrays that are aligned to 256 bytes")
        pairs = zip(matmuls(program), ranked.algorithms, strict=True)
        program = with_matmuls(program, [replace(step, algorithm=saved) for step, saved in pairs])
    read = program.prepared_from
    require(read <= allowed.packed, f"needs {', '.join(sorted(read))} to be Packed")
    require(allowed.chained or ranked.mode != "chained", "needs chained=True")
    require(allowed.atomic or not program.atomic, "needs atomic=True")
    require(allowed.fast_accumulation or program.accuracy != "fast", "needs fast accumulation")
    return Chosen(variant, params, program, ranked.mode == "chained", source)


def choose(
    operation: Operation,
    case: Case,
    card: Card,
    table: tuple[str, DispatchTable] | None,
    allowed: Allowed,
    require_support: Callable[[Program], None] = lambda program: None,
) -> Chosen:
    listed = [(table[0], each) for each in _ranking(table[1], operation, case)] if table else []
    objections = []
    for source, ranked in (*listed, *(("heuristic", r) for r in _untuned(operation, allowed))):
        try:
            chosen = _realised(ranked, source, operation, case, card, allowed)
            require_support(chosen.program)
            return chosen
        except Unsupported as objection:
            objections.append(f"{ranked.variant} {objection}")
        except ValueError as error:
            message = f"A choice for {operation.name} at {case} is passed over: {error}"
            warnings.warn(message, TableWarning, stacklevel=2)
    raise ValueError(f"Nothing can run {operation.name} at {case}: {'; '.join(objections)}")
