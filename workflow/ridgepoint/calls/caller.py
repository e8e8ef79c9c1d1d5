"""Turns a call into launches, and remembers them for the next call of the same shapes."""

import itertools
import math
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec, TypeVar

from ridgepoint.calls import checking
from ridgepoint.calls.arrays import PER_THREAD_STREAM, Described, describe, library_of, unwrapped
from ridgepoint.calls.bound import BoundCall, Places
from ridgepoint.calls.checking import DescribedArrays
from ridgepoint.calls.choosing import Table
from ridgepoint.calls.resolving import Choice, ResolvedCall, Resolving
from ridgepoint.device import workspace
from ridgepoint.device.base import OutOfMemory, View
from ridgepoint.device.context import Context, stream_handle
from ridgepoint.device.movable import MovableCall
from ridgepoint.errors import Unsupported, UserError
from ridgepoint.plan.builds import Builds
from ridgepoint.spec.buffers import Role
from ridgepoint.spec.launch import Launch, Program

__all__ = ["Caller", "ResolvedCall", "as_built_in_errors", "caller_of", "lend_workspace", "prepare"]

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")

MOST_REMEMBERED = 16_384

# Reads a call's case off its arrays. It takes the Caller, the arrays and the call's other
# arguments.
Resolver = Callable[..., ResolvedCall]


def _remember(known: dict[Hashable, Value], key: Hashable, value: Value) -> Value:
    if len(known) >= MOST_REMEMBERED:
        del known[next(iter(known))]
    known[key] = value
    return value


def _with_rows(arrays: DescribedArrays) -> DescribedArrays:
    """Stand-ins for a call with no rows, so that its other sizes and its types are checked."""
    taken = {size for array in arrays.values() for size in (*array.shape, array.rows)}
    rows = next(size for size in itertools.count(4, 4) if size not in taken)
    return {
        name: replace(a, shape=tuple(size or rows for size in a.shape), strides=None)
        if a.is_empty
        else a
        for name, a in arrays.items()
    }


class Caller(Resolving):
    """The state that a context keeps for calls: resolved calls, bound calls and packed weights.

    `lock` keeps each call whole: its launches share their arguments with the next call's, and their
    workspace with every call on that stream.
    """

    def __init__(self, context: Context, builds: Builds, table: Table | None) -> None:
        super().__init__(context, builds, table)
        self.lock = threading.RLock()
        self.prepared: list[Choice] | None = None  # A list, for as long as `prepare` lasts.
        self.bound: dict[Hashable, BoundCall] = {}
        self._known: dict[Hashable, Any] = {}
        self._packed: dict[Hashable, dict[str, View]] = {}
        self._settled: weakref.WeakSet[Any] = weakref.WeakSet()
        self._thread = threading.local()

    def stream_for(self, array: Any) -> int:
        stream, index = self.context.stream, self.context.index
        if stream is not None or index is None:
            return stream or 0
        return library_of(type(unwrapped(array))).current_stream(index)

    def identity_of(self, stream: int) -> Hashable:
        """The per-thread default stream has one handle, and is another stream in each thread."""
        if stream != PER_THREAD_STREAM or self.context.index is None:
            return stream
        token: Hashable = vars(self._thread).setdefault("stream", object())
        return token

    def call(self, resolver: Resolver, arrays: dict[str, Any], *settings: Hashable) -> None:
        """Makes a call. This is the hot path: one lookup, and the launches."""
        given = list(arrays.values())
        with self.lock:
            try:
                addresses, forms = zip(*[library_of(type(a)).read(a) for a in given], strict=True)
                stream = self.stream_for(given[0])
            except Exception:
                self.described(arrays)  # This raises an error that names the argument.
                raise
            aligned = math.gcd(workspace.ALIGNMENT, *addresses)
            key = (resolver, settings, *arrays, forms, aligned >= 16, aligned == 256)
            bound = self.bound.get(on_stream := (key, self.identity_of(stream)))
            if bound is None or self.prepared is not None:
                bound = self._bind(resolver, self.described(arrays), settings, stream, key[-2:])
                if bound is None:
                    return
                _remember(self.bound, on_stream, bound)
            if self.prepared is None:
                self.context.enqueue(bound, addresses)
        for place in bound.results:
            library_of(type(given[place])).written(given[place])

    def described(self, arrays: Mapping[str, Any]) -> DescribedArrays:
        found = {name: describe(name, array) for name, array in arrays.items()}
        for name, array in found.items():
            checking.require_usable(name, array, self.context.index)
        return found

    def remembered(
        self,
        work_out: Callable[[DescribedArrays], Value],
        name: str,
        array: Any,
        *settings: Hashable,
    ) -> Value:
        """What follows from one array's shape and type, and from these settings."""
        try:
            key = (name, library_of(type(array)).read(array)[1], settings)
        except Exception:
            self.described({name: array})
            raise
        with self.lock:
            if key not in self._known:
                _remember(self._known, key, work_out(self.described({name: array})))
            found: Value = self._known[key]
        return found

    def _without_rows(
        self, resolver: Resolver, arrays: DescribedArrays, settings: tuple[Hashable, ...]
    ) -> None:
        resolved = resolver(self, _with_rows(arrays), *settings)
        if not all(arrays[o.name].is_empty for o in resolved.operands if o.is_result):
            checking.require_layout(*next(pair for pair in arrays.items() if pair[1].is_empty))
        if self.prepared is not None:
            self.prepared.append(Choice("", {}, "heuristic", "no rows, so no launch", 0))

    def _bind(
        self,
        resolver: Resolver,
        arrays: DescribedArrays,
        settings: tuple[Hashable, ...],
        stream: int,
        alignment: Hashable,
    ) -> BoundCall | None:
        forms = (
            (n, a.shape, a.strides, a.dtype, a.is_writable, bool(a.packed))
            for n, a in arrays.items()
        )
        key, context = (resolver, settings, alignment, *forms), self.context
        with context.preparing(), context.using(stream), as_built_in_errors():
            if any(array.is_empty for array in arrays.values()):
                self._without_rows(resolver, arrays, settings)
                return None
            if is_new := key not in self._known:
                self.require_no_capture(stream, "a call with these shapes and types")
            resolved: ResolvedCall = self._known.get(key) or resolver(self, arrays, *settings)
            program, places = resolved.program, Places(resolved, list(arrays))
            places.check(addresses := tuple(array.address for array in arrays.values()))
            build = self.compiled(resolved.build) if resolved.build else None
            views = {}
            for operand, array in zip(places.operands, arrays.values(), strict=True):
                # The CPU executor lets only a constant be read before the previous kernel ends.
                may_change = resolved.chained and operand.role is Role.CONSTANT and not array.packed
                views[operand.name] = View(
                    replace(operand, role=Role.INPUT) if may_change else operand, array.address
                )
            views |= context.workspace(self.identity_of(stream)).views(program.buffers)
            if program.prepare:
                assert build
                sources = [
                    array
                    for operand, array in zip(places.operands, arrays.values(), strict=True)
                    if operand.name in program.prepared_from
                ]
                views |= self._packed_weights(program, build, sources, views, stream)
            if resolved.chained:
                self._settle(arrays, stream)
            call = MovableCall(context, program.steps, build, views, resolved.chained)
            if self.prepared is not None and is_new and not isinstance(program.steps[-1], Launch):
                call()  # A library loads its kernels now, which it may not do in a capture.
        _remember(self._known, key, resolved)
        if self.prepared is not None:
            self.prepared.append(resolved.choice)
        return BoundCall(places, call, addresses)

    def require_no_capture(self, stream: int, what: str) -> None:
        if self.context.is_capturing(stream):
            raise RuntimeError(f"The stream is being captured. Before that, `prepare` {what}.")

    def _settle(self, arrays: DescribedArrays, stream: int) -> None:
        """A chained call reads Packed weights at once, so whatever wrote them has to have ended."""
        new = [a.packed for a in arrays.values() if a.packed and a.packed not in self._settled]
        if new and not self.context.is_capturing(stream):
            self.context.synchronize()
            self._settled.update(new)

    def _packed_weights(
        self,
        program: Program,
        build: str,
        sources: list[Described],
        views: dict[str, View],
        stream: int,
    ) -> dict[str, View]:
        """The repacked weights. They are freed when any Packed that they were made from is."""
        context = self.context
        made = tuple(buffer for buffer in program.buffers if buffer.role is Role.CONSTANT)
        key = (build, program.prepare, made, *((id(a.packed), a.address) for a in sources))
        if key not in self._packed:
            self.require_no_capture(stream, "a call with these Packed weights")
            found = {b.name: View(b, context.allocate(b.nbytes)) for b in made}
            writable = {name: view.writable for name, view in found.items()}
            context.bind_all(program.prepare, build, views | writable, False)()
            context.synchronize()  # Any stream may read them, even before its dependency wait.
            self._packed[key] = found
            for array in sources:
                weakref.finalize(array.packed, _free, weakref.ref(self), key).atexit = False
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
    with caller.lock:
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
    checking.require_usable("workspace", found, context.index)
    checking.require_layout("workspace", found)
    checking.require_address("workspace", found.address, workspace.ALIGNMENT)
    handle = caller.stream_for(workspace_array) if stream is None else stream_handle(stream)
    region = workspace.Region(found.address, found.nbytes, workspace_array)
    with caller.lock:
        context.workspace(caller.identity_of(handle)).borrow(region)
        caller.bound.clear()
