"""Turns a call into launches, and remembers them for the next call with the same arguments."""

import math
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec

from ridgepoint.build.symbols import with_symbols
from ridgepoint.calls import checking
from ridgepoint.calls.arrays import Packed, describe, library_of, unwrapped
from ridgepoint.calls.checking import DescribedArrays
from ridgepoint.calls.choosing import Allowed, choose
from ridgepoint.calls.compiling import compile_if_missing
from ridgepoint.device import workspace
from ridgepoint.device.base import Call, OutOfMemory, View
from ridgepoint.device.context import Context, stream_handle
from ridgepoint.errors import Unsupported, UserError
from ridgepoint.files import read_json
from ridgepoint.plan.builds import Builds
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.case import Case, Value
from ridgepoint.spec.launch import Launch, Program
from ridgepoint.spec.operation import Operation
from ridgepoint.store.dispatch import DispatchTable
from ridgepoint.store.jobs import Build

Arguments = ParamSpec("Arguments")

MOST_REMEMBERED = 16_384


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
    """All of a call except its addresses and its stream."""

    operands: tuple[Buffer, ...]
    program: Program
    build: Build | None
    choice: Choice
    chained: bool = False


# Reads a call's case off its arrays. It takes the Caller, the arrays and the call's other
# arguments.
Resolver = Callable[..., ResolvedCall]


class Caller:
    """The state that a context keeps for calls: resolved calls, bound calls and packed weights."""

    def __init__(
        self, context: Context, builds: Builds, table: tuple[str, DispatchTable] | None
    ) -> None:
        self.context, self.builds, self._table = context, builds, table
        self.prepared: list[Choice] | None = None  # A list, for as long as `prepare` lasts.
        self._resolved: dict[Hashable, ResolvedCall] = {}
        self._packed: dict[Hashable, dict[str, View]] = {}
        self._compiled: set[str] = set()
        self.bound: dict[Hashable, Call] = {}

    def compiled(self, build: Build) -> str:
        """Compiles the build if need be. Only the first request for it looks at the disk."""
        if build.name not in self._compiled:
            compile_if_missing(build, self.context.store)
            self._compiled.add(build.name)
        return build.name

    def stream_for(self, array: Any) -> int:
        stream, index = self.context.stream, self.context.index
        if stream is not None or index is None:
            return stream or 0
        return library_of(type(unwrapped(array))).current_stream(index)

    def call(self, resolver: Resolver, arrays: dict[str, Any], *settings: Hashable) -> None:
        """Makes a call. This is the hot path: a warm call is one lookup and its launches."""
        try:
            signatures = [library_of(type(a)).signature(a) for a in arrays.values()]
            stream = self.stream_for(next(iter(arrays.values())))
        except Exception:
            self.described(arrays)  # This raises an error that names the argument.
            raise
        key = (resolver, settings, stream, *signatures)
        call = self.bound.get(key)
        if call is None or self.prepared is not None:
            call = self._bind(resolver, self.described(arrays), settings, stream)
            if len(self.bound) >= MOST_REMEMBERED:
                del self.bound[next(iter(self.bound))]
            self.bound[key] = call
            if self.prepared is not None:
                return
        self.context.enqueue(call)

    def described(self, arrays: Mapping[str, Any]) -> DescribedArrays:
        found = {name: describe(name, array) for name, array in arrays.items()}
        for name, array in found.items():
            checking.require_usable(name, array, self.context.index, checking.ALIGNMENT)
        return found

    def resolve(
        self, operation: Operation, case: Case, arrays: DescribedArrays, **allowed: bool
    ) -> ResolvedCall:
        checking.require_operands(arrays, operands := operation.buffers(case))
        packed = frozenset(name for name, array in arrays.items() if array.packed)
        allows = Allowed(**allowed, packed=packed, well_aligned=_well_aligned(arrays))
        views = {o.name: View(o, arrays[o.name].address) for o in operands}

        def require_support(program: Program) -> None:
            self.context.require_support(
                program, views | {b.name: View(b, 0) for b in program.buffers}
            )

        chosen = choose(operation, case, self.context.card, self._table, allows, require_support)
        variant, params, program = chosen.variant, chosen.params, chosen.program
        build = None
        if variant.source:
            build = self.builds.of_variant(operation, case.options, variant, params)
            if variant.declared:  # It names its kernels as C++ does, not by their symbols.
                names = read_json(self.context.store.build(self.compiled(build)))["names"]
                program = with_symbols(program, names, or_the_only=True)
        nbytes = workspace.offsets(program.buffers, Role.SCRATCH)[-1]
        choice = Choice(variant.name, params, chosen.source, program.decision.label, nbytes)
        return ResolvedCall(operands, program, build, choice, chosen.chained)

    def _bind(
        self,
        resolver: Resolver,
        arrays: DescribedArrays,
        settings: tuple[Hashable, ...],
        stream: int,
    ) -> Call:
        forms = ((name, a.shape, a.dtype, bool(a.packed)) for name, a in arrays.items())
        key = (resolver, settings, _well_aligned(arrays), *forms)
        context = self.context
        with context.preparing(), context.using(stream), as_built_in_errors():
            if is_new := key not in self._resolved:
                self.require_no_capture(stream, "a call with these shapes and types")
            resolved = self._resolved.get(key) or resolver(self, arrays, *settings)
            checking.require_apart(arrays, resolved.operands)
            build = self.compiled(resolved.build) if resolved.build else None
            views = {o.name: View(o, arrays[o.name].address) for o in resolved.operands}
            views |= context.workspace(stream).views(resolved.program.buffers)
            if resolved.program.prepare:
                views |= self._packed_weights(resolved, arrays, views, stream)
            call = context.bind_all(resolved.program.steps, build, views, resolved.chained)
            is_library = not isinstance(resolved.program.steps[-1], Launch)
            if self.prepared is not None and is_library and is_new:
                call()  # It loads its kernels now, which it may not do in a capture.
        self._resolved[key] = resolved
        if self.prepared is not None:
            self.prepared.append(resolved.choice)
        return call

    def require_no_capture(self, stream: int, what: str) -> None:
        if self.context.is_capturing(stream):
            raise RuntimeError(f"The stream is being captured. Before that, `prepare` {what}.")

    def _packed_weights(
        self, resolved: ResolvedCall, arrays: DescribedArrays, views: dict[str, View], stream: int
    ) -> dict[str, View]:
        """The repacked weights. They are freed when any Packed that they were made from is."""
        context, program = self.context, resolved.program
        owners: list[Packed] = [array.packed for array in arrays.values() if array.packed]
        made = tuple(buffer for buffer in program.buffers if buffer.role is Role.CONSTANT)
        assert resolved.build
        key = (resolved.build.name, program.prepare, made, *map(id, owners))
        if key not in self._packed:
            self.require_no_capture(stream, "a call with these Packed weights")
            found = {b.name: View(b, context.allocate(b.nbytes)) for b in made}
            writable = {name: view.writable for name, view in found.items()}
            context.bind_all(program.prepare, resolved.build.name, views | writable, False)()
            context.synchronize()  # Any stream may read them, even before its dependency wait.
            self._packed[key] = found
            for owner in owners:
                weakref.finalize(owner, _free, weakref.ref(self), key).atexit = False
        return self._packed[key]


@contextmanager
def as_built_in_errors() -> Iterator[None]:
    try:
        yield
    except OutOfMemory as error:
        raise MemoryError(str(error)) from None
    except (Unsupported, UserError) as error:
        raise RuntimeError(str(error)) from None


def _free(reference: "weakref.ref[Caller]", key: Hashable) -> None:
    if caller := reference():
        with caller.context.preparing():
            for view in caller._packed.pop(key, {}).values():
                caller.context.free(view.address)


def _well_aligned(arrays: DescribedArrays) -> bool:
    return math.gcd(*(array.address for array in arrays.values())) % workspace.ALIGNMENT == 0


def caller_of(context: Context) -> Caller:
    try:
        caller: Caller = context.calls
    except AttributeError:
        raise TypeError("context: should be what open_context() returns") from None
    return caller


def prepare(
    function: Callable[Concatenate[Context, Arguments], object],
    context: Context,
    /,
    *arguments: Arguments.args,
    **keywords: Arguments.kwargs,
) -> Choice:
    """Chooses, compiles, allocates and packs for `function(context, ...)`, and says what it runs.

    It may write to an output, but leaves alone what is updated in place.
    """
    caller, found = caller_of(context), list[Choice]()
    caller.prepared = found
    try:
        function(context, *arguments, **keywords)
    finally:
        caller.prepared = None
    if not found:
        raise TypeError("function: should be one of ridgepoint.calls, such as gemm_fp8")
    return found[-1]


def lend_workspace(context: Context, workspace_array: Any, stream: Any = None) -> None:
    """Makes later calls on that stream, or on the current one, take their scratch from this
    array."""
    caller, found = caller_of(context), describe("workspace", workspace_array)
    checking.require_usable("workspace", found, context.index, workspace.ALIGNMENT)
    handle = caller.stream_for(workspace_array) if stream is None else stream_handle(stream)
    context.workspace(handle).borrow(workspace.Region(found.address, found.nbytes, workspace_array))
    caller.bound.clear()
