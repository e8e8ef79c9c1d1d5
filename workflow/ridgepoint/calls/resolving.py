"""Turns a call's case into a program and its build: all of it but its addresses and its stream."""

import warnings
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace

from ridgepoint.build.symbols import linked
from ridgepoint.calls import checking
from ridgepoint.calls.checking import DescribedArrays
from ridgepoint.calls.choosing import Allowed, Chosen, SlowCallWarning, Table, choose
from ridgepoint.calls.compiling import compile_if_missing
from ridgepoint.device import workspace
from ridgepoint.device.base import View
from ridgepoint.device.context import Context
from ridgepoint.files import read_json
from ridgepoint.plan.builds import Builds
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.case import Case, Params, Value
from ridgepoint.spec.launch import Program
from ridgepoint.spec.operation import Operation
from ridgepoint.store.jobs import Build


@dataclass(frozen=True)
class Choice:
    """What a call runs. `source` is table, recorded or heuristic."""

    variant: str
    params: Mapping[str, Value]
    source: str
    decision: str
    workspace_bytes: int


@dataclass(frozen=True)
class ResolvedCall:
    """`unaligned` names the operands that need only the alignment of their elements. `operand_of`
    maps an argument to its operand, where their names differ."""

    operands: tuple[Buffer, ...]
    program: Program
    build: Build | None
    choice: Choice
    chained: bool = False
    unaligned: tuple[str, ...] = ()
    operand_of: Mapping[str, str] = field(default_factory=dict)


class Resolving:
    def __init__(self, context: Context, builds: Builds, table: Table | None) -> None:
        self.context, self.builds, self._table = context, builds, table
        self._compiled: dict[str, str] = {}
        self._builds: dict[Hashable, Build] = {}
        self._warned: set[tuple[str, str]] = set()

    def compiled(self, build: Build) -> str:
        """Compiles the build if need be. Only the first request for it looks at the disk."""
        if build.name not in self._compiled:
            self._compiled[build.name] = compile_if_missing(build, self.context.store)
        return self._compiled[build.name]

    def _build_of(self, operation: Operation, case: Case, chosen: Chosen) -> Build | None:
        if not (variant := chosen.variant).source:
            return None
        params, tiles = chosen.params, None
        if self.context.card.is_cpu:  # A card gets all tiles, so that a new M never compiles.
            tiles = tuple(variant.instances({**params, **chosen.program.decision.params}))
        sizes = tuple(case.shape[name] for name in variant.compiled_dimensions(case.shape))
        key = (
            operation.location,
            variant.name,
            *case.options.items(),
            *params.items(),
            sizes,
            tiles,
        )
        if key not in self._builds:
            values = case.options | case.shape
            self._builds[key] = self.builds.of_variant(operation, values, variant, params, tiles)
        return self._builds[key]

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
        arrays: DescribedArrays,
        strided: Collection[str] = (),
        first: str = "",
        tuning: Params | None = None,
        **allowed: bool,
    ) -> ResolvedCall:
        """`strided` names the arrays whose rows may lie apart. See `choose` for the next two."""
        pitches, bits = {}, 0
        for name, array in arrays.items():
            checking.require_layout(name, array, name in strided)
            bits |= array.address
            if array.pitch and (array.states_pitch or not array.is_contiguous):
                pitches[name] = array.pitch
        case = replace(case, pitches=pitches) if pitches else case
        checking.require_operands(arrays, operands := operation.buffers(case))
        packed = frozenset(name for name, array in arrays.items() if array.packed)
        allows = Allowed(**allowed, packed=packed, well_aligned=bits % workspace.ALIGNMENT == 0)

        def require_support(program: Program) -> None:
            views = {b.name: View(b, 0) for b in program.buffers}
            views |= {o.name: View(o, arrays[o.name].address) for o in operands}
            self.context.require_support(program, views)

        card = self.context.card
        chosen = choose(operation, case, card, self._table, allows, require_support, first, tuning)
        self._warn_if_slow(operation, case, chosen)
        variant, program = chosen.variant, chosen.program
        if (build := self._build_of(operation, case, chosen)) and variant.declared:
            # It names its kernels as C++ does, not by their symbols.
            built = read_json(self.context.store.build(self.compiled(build)))
            program, _ = linked(program, built, or_the_only=True)
            # Another call may fill the same variables with other weights.
            program = replace(program, steps=(*program.constants, *program.steps))
        nbytes = workspace.offsets(program.buffers, Role.SCRATCH)[-1]
        choice = Choice(variant.name, chosen.params, chosen.source, program.decision.label, nbytes)
        # Our kernels read vectors one element at a time. A user's may not.
        vectors = () if operation.is_users else (o.name for o in operands if len(o.shape) == 1)
        return ResolvedCall(operands, program, build, choice, chosen.chained, tuple(vectors))
