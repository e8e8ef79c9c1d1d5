"""Picks what a call runs: the table's best that the call allows, or else the heuristic's choice."""

import itertools
import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path

from ridgepoint.errors import Unsupported, require
from ridgepoint.files import project_root
from ridgepoint.plan.space import choose_points, products_of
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
class Chosen:
    variant: Variant
    params: Params
    program: Program
    chained: bool
    source: str
    passed_over: tuple[str, ...] = ()  # Why each better choice cannot run.


def _kinds(operation: Operation, case: Case) -> Hashable:
    return tuple(case.options[name] for name, option in operation.options.items() if option.choices)


def _identity(operation: Operation, case: Case) -> Hashable:
    """What makes two cases the same for dispatch: the operands' shapes and the options with
    choices. So 8x1024 tokens equal 1x8192, and neither a pitch nor a factor like alpha counts."""
    operands = operation.buffers(Case(case.shape, case.options))
    return _kinds(operation, case), tuple(operand.shape for operand in operands)


@dataclass(frozen=True)
class Table:
    """A dispatch table. `source` is table or recorded."""

    source: str
    content: DispatchTable
    _entries: dict[str, list[tuple[Case, tuple[Ranked, ...]]]] = field(default_factory=dict)

    def _of(self, operation: Operation) -> list[tuple[Case, tuple[Ranked, ...]]]:
        if operation.location not in self._entries:
            found = self._entries.setdefault(operation.location, [])
            for entry in self.content.entries:
                has_sizes = set(entry.shape) == set(operation.dimensions)
                if entry.operation == table_name(operation) and has_sizes:
                    case = operation.case(*map(entry.shape.__getitem__, operation.dimensions))
                    found.append(
                        (replace(case, options=case.options | entry.options), entry.ranking)
                    )
        return self._entries[operation.location]

    def ranking(self, operation: Operation, case: Case) -> tuple[Ranked, ...]:
        """Most cases are told apart by the product of their sizes, which is quicker to find."""
        product = prod(case.shape.values())
        for listed, ranking in self._of(operation):
            if prod(listed.shape.values()) == product and _identity(operation, listed) == _identity(
                operation, case
            ):
                return ranking
        return ()

    def rows(self, operation: Operation, case: Case) -> set[int]:
        """Each M at which the table has this case."""
        kinds, sizes = _kinds(operation, case), case.shape | {"M": 0}
        alike = (listed for listed, _ in self._of(operation) if listed.shape | {"M": 0} == sizes)
        return {listed.shape["M"] for listed in alike if _kinds(operation, listed) == kinds}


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


def _params(ranked: Ranked, source: str, variant: Variant, case: Case) -> Params:
    """All of a choice's parameters. Those from a table are checked."""
    if (source == "heuristic" or not ranked.params) and not variant.condition:
        flags = {FLAGS: variant.flags} if variant.is_compiled else {}
        return {**variant.defaults, **flags, **ranked.params}
    swept = replace(variant, sweep=(ranked.params,))
    points = choose_points(products_of(swept, names=[*case.shape, *case.options]), [case])
    require(bool(points), f"needs {variant.condition}")
    return points[0][0]


def _reads_in_time(program: Program, operation: Operation, case: Case) -> bool:
    """Whether a chained launch waits before it reads any weights that may change. Not only the
    kernel just before it can still be writing them: so can any that this one has overtaken."""
    early = program.read_early
    if early is None:
        early = frozenset(o.name for o in operation.buffers(case) if o.may_be_read_early)
    return not case.site.may_change(*early)


def _realised(
    ranked: Ranked, source: str, operation: Operation, case: Case, card: Card, is_aligned: bool
) -> Chosen:
    """Builds the program for a choice. Raises Unsupported if this call cannot take it, and
    ValueError if no call could."""
    variant, site = operation.dispatchable[ranked.variant], case.site
    require(site.chained or ranked.mode != "chained", "needs chained=True")
    params, chained = _params(ranked, source, variant, case), ranked.mode == "chained"
    require(not (objection := variant.objection(card, case.options, params)), objection)
    if not chained:  # Then no kernel is still running.
        site = replace(site, changing=())
    case = replace(case, site=site if source == "heuristic" else replace(site, atomic=False))
    program = variant.program(case, params, card)
    require_fit(program, card)
    if ranked.algorithms:
        require(is_aligned, "needs arrays that are aligned to 256 bytes")
        pairs = zip(matmuls(program), ranked.algorithms, strict=True)
        program = with_matmuls(program, [replace(step, algorithm=saved) for step, saved in pairs])
    read = program.prepared_from
    require(read <= set(site.packed), f"needs {', '.join(sorted(read))} to be Packed")
    require(site.atomic or not program.atomic, "needs atomic=True")
    require(site.fast_accumulation or program.accuracy != "fast", "needs fast accumulation")
    chained = chained and _reads_in_time(program, operation, case)
    return Chosen(variant, params, program, chained, source)


def choose(
    operation: Operation,
    case: Case,
    card: Card,
    table: Table | None,
    is_aligned: bool = True,
    require_support: Callable[[Program], None] = lambda program: None,
    widest: Case | None = None,
    only: str = "",
) -> Chosen:
    """`is_aligned` says that all arrays are aligned as a saved cuBLASLt algorithm needs. A variant
    that serves ranges of M is given the case `widest`, if there is one."""
    ranking = table.ranking(operation, case) if table else ()
    mode = "chained" if case.site.chained else "serial"
    if all(each.mode == "serial" for each in ranking):  # A race that chained nothing cannot object.
        ranking = tuple(replace(each, mode=mode) for each in ranking)
    listed = [(table.source, each) for each in ranking] if table else []
    untuned = operation.untuned_choices(widest or case, card)
    guessed = (("heuristic", Ranked(name, dict(params), mode, 0)) for name, params in untuned)
    objections: list[str] = []
    for source, ranked in itertools.chain(listed, guessed):
        try:
            if (variant := operation.dispatchable.get(ranked.variant)) is None:
                raise ValueError(f"this release cannot call {ranked.variant!r}")
            require(only in ("", variant.name), "does not take packed weights")
            planned_case = widest if widest and variant.serves_ranges else case
            chosen = _realised(ranked, source, operation, planned_case, card, is_aligned)
            require_support(chosen.program)
            return replace(chosen, passed_over=tuple(objections)) if objections else chosen
        except Unsupported as objection:
            objections.append(f"{ranked.variant} {objection}")
        except ValueError as error:
            message = f"A choice for {operation.name} at {case} is passed over: {error}"
            warnings.warn(message, TableWarning, stacklevel=2)
    raise ValueError(f"Nothing can run {operation.name} at {case}: {'; '.join(objections)}")
