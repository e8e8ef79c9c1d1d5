"""Reads a call's case off its arrays, checks them, and resolves it to a program: all of a call but
its addresses and its stream."""

import math
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ridgepoint.build.symbols import linked
from ridgepoint.catalog.loading import load_operation
from ridgepoint.device.base import View
from ridgepoint.device.context import Context
from ridgepoint.files import read_json
from ridgepoint.runtime import checking, memory
from ridgepoint.runtime.checking import DescribedArrays
from ridgepoint.runtime.choice import Chosen, SlowCallWarning, Table, choose
from ridgepoint.runtime.compiling import Compiler
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.case import Case, Params, Value
from ridgepoint.spec.launch import Program, renamed, with_launches
from ridgepoint.spec.operation import Operation
from ridgepoint.spec.parameters import checked_value
from ridgepoint.spec.rows import VaryingSize, range_of
from ridgepoint.spec.sequence import joined
from ridgepoint.spec.site import Site
from ridgepoint.store.jobs import Build

OPT_INS = ("chained", "atomic", "fast_accumulation")


@dataclass(frozen=True)
class Choice:
    """What a call runs. `source` is table, recorded or heuristic."""

    variant: str
    params: Mapping[str, Value]
    source: str
    decision: str
    workspace_bytes: int


@dataclass(frozen=True)
class Resolved:
    """`operands` have the names of the call's arguments, and `builds` those of the program's parts.
    The operands in `unaligned` need only the alignment of their elements. `rows` has each M that
    the program serves, unless that is only this call's."""

    operands: tuple[Buffer, ...]
    program: Program
    builds: Mapping[str, Build]
    choice: Choice
    chained: bool = False
    unaligned: tuple[str, ...] = ()
    rows: frozenset[int] = frozenset()
    is_declared: bool = False
    is_settled: bool = False  # No kernel that is still running writes any of the constants.

    def after(self, first: "Resolved") -> "Resolved":
        """A sequence of another call and this one. The other's site must guard this one."""
        own = {buffer.name: f"first_{buffer.name}" for buffer in first.program.buffers}
        before = with_launches(renamed(first.program, own), build="first")
        program = joined((before, self.program), (first.operands, self.operands))
        between = {buffer.name for buffer in program.buffers}
        return Resolved(
            tuple(each for each in first.operands + self.operands if each.name not in between),
            program,
            {"first": first.builds[""], **self.builds},
            replace(self.choice, workspace_bytes=_scratch_bytes(program)),
            first.chained,
            first.unaligned + self.unaligned,
            first.rows & self.rows,
        )


def _scratch_bytes(program: Program) -> int:
    return memory.offsets(b for b in program.buffers if b.role is Role.SCRATCH)[-1]


class Resolver:
    """Chooses programs for one context."""

    def __init__(self, context: Context, compiler: Compiler, table: Table | None) -> None:
        self.context, self.compiler, self.table = context, compiler, table
        self._warned: set[tuple[str, str]] = set()

    def _warn_if_slow(self, operation: Operation, case: Case, chosen: Chosen) -> None:
        is_slow = chosen.variant.teaches and chosen.source == "heuristic"
        if is_slow and (which := (operation.name, chosen.variant.name)) not in self._warned:
            self._warned.add(which)
            why = "; ".join(chosen.passed_over)
            message = f"{which[0]} at {case} runs on the slow variant {which[1]}: {why}."
            warnings.warn(message, SlowCallWarning, stacklevel=2)

    def resolve(
        self,
        operation: Operation,
        case: Case,
        addresses: Mapping[str, int],
        has_range: bool,
        only: str,
    ) -> Resolved:
        """With `has_range`, the program serves the whole range of its M if it can. An M that the
        table lists has a program of its own. `only` may name the one variant that will do."""
        context, rows, widest = self.context, frozenset[int](), None
        table = None if case.site.starts_early else self.table  # A race repeats one kernel.
        if has_range:
            m, listed = case.shape["M"], table.rows(operation, case) if table else set()
            if m not in listed:
                rows = frozenset(range_of(m)) - listed
                widest = replace(case, shape=case.shape | {"M": VaryingSize(range_of(m)[-1])})

        def require_support(program: Program) -> None:
            views = {b.name: View(b, 0) for b in program.buffers}
            views |= {o.name: View(o, addresses[o.name]) for o in operation.buffers(case)}
            context.require_support(program, views)

        is_aligned = math.gcd(*addresses.values()) % memory.ALIGNMENT == 0
        chosen = choose(
            operation, case, context.card, table, is_aligned, require_support, widest, only
        )
        self._warn_if_slow(operation, case, chosen)
        variant, program = chosen.variant, chosen.program
        builds = self.compiler.builds_of(operation, case, chosen)
        if builds and variant.declared:  # It names its kernels as C++ does, not by their symbols.
            built = read_json(context.store.build(self.compiler.compiled(builds)[""]))
            program, _ = linked(program, built, or_the_only=True)
            # Another call may fill the same variables with other weights.
            program = replace(program, steps=(*program.constants, *program.steps))
        operands = operation.buffers(widest if widest and variant.serves_ranges else case)
        label = program.decision.label
        # Our kernels read vectors one element at a time. A user's may not.
        vectors = () if operation.is_users else (o.name for o in operands if len(o.shape) == 1)
        return Resolved(
            operands,
            program,
            builds,
            Choice(variant.name, chosen.params, chosen.source, label, _scratch_bytes(program)),
            chosen.chained,
            tuple(vectors),
            rows if variant.serves_ranges else frozenset(),
            variant.declared,
        )


# What a call is resolved by: a Signature, or a function around some.
Resolving = Callable[[Resolver, DescribedArrays, Params], Resolved]


@dataclass(frozen=True, eq=False)
class Signature:
    """How a call's arrays and keywords stand for an operation's operands, sizes and options. Any
    keyword that is no opt-in is an option."""

    operation: str | Operation
    """What the call computes: the name of an operation's folder, such as `gemm_fp8`. A helper
    kernel such as the decoder's argmax has no folder, so its Operation is given directly."""
    sizes: Callable[[DescribedArrays, Params], Sequence[int]]
    """Gives the dimensions from the arrays and the options, or raises ValueError."""
    dtypes: Mapping[str, str] = field(default_factory=dict)
    """For each option that holds a type, the array that has it."""
    optional: Mapping[str, str] = field(default_factory=dict)
    """For each option that adds an operand, that array."""
    strided: Collection[str] = ()
    """The arrays whose rows may lie apart."""
    names: Mapping[str, str] = field(default_factory=dict)
    """The argument of each operand that has another name."""
    has_range: Callable[[Case], bool] = lambda case: True
    """Whether M counts the rows of the first array, and a program may serve a range of it."""

    @property
    def loaded(self) -> Operation:
        return load_operation(self.operation) if isinstance(self.operation, str) else self.operation

    def case(self, arrays: DescribedArrays, keywords: Params) -> Case:
        operation = self.loaded
        options = {name: option.default for name, option in operation.options.items()}
        options |= {option: name in arrays for option, name in self.optional.items()}
        for option, name in self.dtypes.items():
            choices = operation.options[option].choices
            options[option] = checking.one_of(name, arrays[name].dtype, choices, "dtype")
        for name in (name for name in keywords if name in operation.options):
            try:
                options[name] = checked_value(keywords[name], operation.options[name])
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
        return operation.case(*self.sizes(arrays, options), **options)

    def __call__(
        self,
        resolver: Resolver,
        arrays: DescribedArrays,
        keywords: Params,
        only: str = "",
        **site: Any,
    ) -> Resolved:
        """`site` has what a sequence knows of this part's, beyond the keywords."""
        operation, case = self.loaded, self.case(arrays, keywords)
        operand_of = {argument: operand for operand, argument in self.names.items()}
        by_operand = {operand_of.get(name, name): array for name, array in arrays.items()}
        for name, array in arrays.items():
            checking.require_layout(name, array, name in self.strided or array.states_pitch)
        apart = {n: a for n, a in by_operand.items() if a.states_pitch or not a.is_contiguous}
        case = replace(case, pitches={name: array.pitch or 0 for name, array in apart.items()})
        operands = operation.buffers(case)
        checking.require_operands(arrays, self._as_arguments(operands))

        allowed = {name: bool(keywords.get(name)) for name in OPT_INS}
        allowed["chained"] &= resolver.context.card.capability >= 90
        packed = tuple(name for name, array in by_operand.items() if array.packed)
        weights = (o.name for o in operands if o.may_be_read_early and o.name not in packed)
        known: Any = {"packed": packed, "changing": tuple(weights) if allowed["chained"] else ()}
        case = replace(case, site=Site(**allowed | known | site))
        # A stated pitch may be that of one M alone.
        has_range = self.has_range(case) and not any(
            a.states_pitch and a.columns == case.shape["M"] for a in apart.values()
        )
        addresses = {name: array.address for name, array in by_operand.items()}
        found = resolver.resolve(operation, case, addresses, has_range, only)
        if not self.names:
            return found
        return replace(
            found,
            operands=self._as_arguments(found.operands),
            program=renamed(found.program, self.names),
            unaligned=tuple(self.names.get(name, name) for name in found.unaligned),
        )

    def _as_arguments(self, operands: Sequence[Buffer]) -> tuple[Buffer, ...]:
        return tuple(
            replace(o, name=self.names[o.name]) if o.name in self.names else o for o in operands
        )
