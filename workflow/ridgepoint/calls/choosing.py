"""Picks what a call runs: the table's best that the call allows, or else the heuristic's choice."""

import warnings
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ridgepoint.errors import Unsupported
from ridgepoint.files import project_root
from ridgepoint.plan.card import Card
from ridgepoint.plan.dispatch import Ranked, Table, read_dispatch_table
from ridgepoint.plan.launch import (
    Program,
    buffers_named,
    matmuls,
    require,
    require_fit,
    with_matmuls,
)
from ridgepoint.plan.operation import Case, Operation, Params, Variant
from ridgepoint.plan.space import parameter_sets
from ridgepoint.plan.store import Store


class TableWarning(UserWarning):
    """A dispatch table, or an entry of it, is not used."""


@dataclass(frozen=True)
class Allowed:
    """`packed` names the operands that are. A saved algorithm of cuBLASLt needs `well_aligned`."""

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


def table_for(card: Card, cublas: str, given: Path | None) -> tuple[str, Table] | None:
    """The given table or else the recorded one, whichever holds here, with a word for which."""
    recorded = Store(project_root() / "results" / "recorded" / card.slug).dispatch_table
    for source, path in (("table", given), ("recorded", recorded if recorded.exists() else None)):
        if path is not None:
            table = read_dispatch_table(path)
            if not (objection := table.objection(card.name, cublas)):
                return source, table
            warnings.warn(f"{path} is not used: {objection}.", TableWarning, stacklevel=3)
    return None


def _identity(operation: Operation, case: Case) -> Hashable:
    """8x1024 tokens are 1x8192, and no factor such as alpha changes who wins."""
    kinds = tuple(case.options[name] for name, o in operation.options.items() if o.choices)
    return kinds, tuple(operand.shape for operand in operation.operands(case))


def _ranking(table: Table, operation: Operation, case: Case) -> tuple[Ranked, ...]:
    wanted = _identity(operation, case)
    for entry in table.entries:
        if entry.operation == operation.name and set(entry.shape) == set(operation.dimensions):
            its = operation.case(*map(entry.shape.__getitem__, operation.dimensions))
            if _identity(operation, replace(its, options=its.options | entry.options)) == wanted:
                return entry.ranking
    return ()


def _untuned(operation: Operation, allowed: Allowed) -> Iterator[Ranked]:
    """Packed weights are asked for, so a variant that has them goes first."""
    mode = "chained" if allowed.chained else "serial"
    packing = [v.name for v in operation.variants if "weights" in v.parameters and allowed.packed]
    yield from (Ranked(name, {"weights": "packed"}, mode, 0) for name in packing)
    yield from (Ranked(name, {}, mode, 0) for name in operation.untuned)


def _realised(
    ranked: Ranked, source: str, operation: Operation, case: Case, card: Card, allowed: Allowed
) -> Chosen:
    """Raises Unsupported where this call cannot take it, and ValueError where none could."""
    if (variant := operation.dispatchable.get(ranked.variant)) is None:
        raise ValueError(f"this release cannot call {ranked.variant!r}")
    (params,) = parameter_sets(replace(variant, sweep=(ranked.params,)))
    require(not (objection := variant.objection(card, case.options, params)), objection)
    program = variant.program(case, params, card)
    require_fit(program, card)
    if ranked.algorithms:
        require(allowed.well_aligned, "needs arrays that are aligned to 256 bytes")
        pairs = zip(matmuls(program), ranked.algorithms, strict=True)
        program = with_matmuls(program, [replace(step, algorithm=saved) for step, saved in pairs])
    read = {name for launch in program.prepare for name in buffers_named(launch.arguments)}
    read -= {buffer.name for buffer in program.buffers}
    require(read <= allowed.packed, f"needs {', '.join(sorted(read))} to be Packed")
    require(allowed.chained or ranked.mode != "chained", "needs chained=True")
    require(allowed.atomic or params.get("reduction") != "atomic", "needs atomic=True")
    require(allowed.fast_accumulation or program.accuracy != "fast", "needs fast accumulation")
    return Chosen(variant, params, program, ranked.mode == "chained", source)


def choose(
    operation: Operation,
    case: Case,
    card: Card,
    table: tuple[str, Table] | None,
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
