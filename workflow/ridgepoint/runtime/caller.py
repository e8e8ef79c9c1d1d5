"""Finds the plan for a call, or makes it."""

import itertools
import math
import threading
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

from ridgepoint.device.base import OutOfMemory
from ridgepoint.device.context import Context
from ridgepoint.errors import Unsupported, UserError
from ridgepoint.runtime import checking
from ridgepoint.runtime.arrays import LIBRARIES, Form, describe
from ridgepoint.runtime.checking import DescribedArrays
from ridgepoint.runtime.choice import Table
from ridgepoint.runtime.compiling import Compiler
from ridgepoint.runtime.memory import ALIGNMENT, Memory
from ridgepoint.runtime.plan import Plan
from ridgepoint.runtime.signature import Choice, Resolver, Resolving
from ridgepoint.runtime.weights import require_no_capture
from ridgepoint.spec.case import Params
from ridgepoint.spec.rows import range_of

Value = TypeVar("Value")
Planned = tuple[Plan, int, list[int]]  # With the call's M, and the bytes of its arguments.

MOST_REMEMBERED = 16_384


def remember(known: dict[Hashable, Value], key: Hashable, value: Value) -> Value:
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


@contextmanager
def as_built_in_errors() -> Iterator[None]:
    try:
        yield
    except OutOfMemory as error:
        raise MemoryError(str(error)) from None
    except (Unsupported, UserError) as error:
        raise RuntimeError(str(error)) from None


class Caller:
    """What a context keeps for calls. `lock` keeps each call whole, since a plan's launches share
    their arguments with the next call's."""

    def __init__(self, context: Context, compiler: Compiler, table: Table | None) -> None:
        self.context, self.compiler, self.memory = context, compiler, Memory(context)
        self.lock = threading.RLock()
        self.prepared: list[Choice] | None = None  # A list, for as long as `prepare` lasts.
        self._resolver = Resolver(context, compiler, table)
        self._planned: dict[Hashable, Planned] = {}
        self._varying: dict[
            Hashable, list[int]
        ] = {}  # For a kind of call, the arrays that M sizes.
        self._ranges: dict[Hashable, list[Plan]] = {}

    def stream_for(self, array: Any) -> int:
        stream, index = self.context.stream, self.context.index
        if stream is not None or index is None:
            return stream or 0
        return LIBRARIES[type(array)].current_stream(array, index)

    def described(self, arrays: Mapping[str, Any]) -> DescribedArrays:
        found = {name: describe(name, array) for name, array in arrays.items()}
        for name, array in found.items():
            checking.require_usable(name, array, self.context.index)
        return found

    def call(
        self, resolving: Resolving, arrays: dict[str, Any], keywords: Params, is_new: bool = False
    ) -> Planned | None:
        """Makes a call. This is the hot path: one lookup, and the launches. `is_new` says that the
        results were allocated for this call, so that no library need hear of their change."""
        given = [*arrays.values()]
        with self.lock:
            try:
                addresses, forms = zip(*[LIBRARIES[type(a)].read(a) for a in given], strict=True)
                stream = self.stream_for(given[0])
            except Exception:
                self.described(arrays)  # This raises an error that names the argument.
                raise
            aligned = math.gcd(ALIGNMENT, *addresses)
            kind = (resolving, aligned >= 16, aligned == ALIGNMENT, *arrays, *keywords.items())
            planned = self._planned.get((kind, forms))
            if planned is None:
                planned = self._in_a_known_range(kind, forms)
                planned = planned or self._plan(resolving, arrays, keywords, kind, forms, stream)
                if planned is None:
                    return None
                remember(self._planned, (kind, forms), planned)
            plan, rows, sizes = planned
            if not is_new or aligned < 16 or 0 in addresses:
                plan.check(addresses, rows, sizes)
            try:
                self.context.enqueue(plan, given, addresses, rows, stream, self.prepared is None)
            except Unsupported:
                with as_built_in_errors():
                    raise
            if self.prepared is not None:
                self.prepared.append(plan.resolved.choice)
        for place in () if is_new else plan.results:
            LIBRARIES[type(given[place])].written(given[place])
        return planned

    def _range_key(self, kind: Hashable, forms: Sequence[Form], rows: int) -> Hashable:
        varying = self._varying[kind]
        return kind, range_of(rows).stop, *[f for i, f in enumerate(forms) if i not in varying]

    def _in_a_known_range(self, kind: Hashable, forms: Sequence[Form]) -> Planned | None:
        if kind in self._varying and len(forms[0][0]) > 1 and (rows := math.prod(forms[0][0][:-1])):
            for plan in self._ranges.get(self._range_key(kind, forms, rows), ()):
                if rows in plan.resolved.rows and (sizes := plan.sizes_if_alike(rows, forms)):
                    return plan, rows, sizes
        return None

    def _plan(
        self,
        resolving: Resolving,
        given: Mapping[str, Any],
        keywords: Params,
        kind: Hashable,
        forms: Sequence[Form],
        stream: int,
    ) -> Planned | None:
        """None for a call with no rows."""
        arrays, context = self.described(given), self.context
        with context.preparing(), as_built_in_errors():
            if empty := next((pair for pair in arrays.items() if pair[1].is_empty), None):
                operands = resolving(self._resolver, _with_rows(arrays), keywords).operands
                if not all(arrays[each.name].is_empty for each in operands if each.is_result):
                    checking.require_layout(*empty)
                if self.prepared is not None:
                    self.prepared.append(Choice("", {}, "heuristic", "no rows, so no launch", 0))
                return None
            require_no_capture(context, stream, "a call with these shapes and types")
            self.memory.release_destroyed_graphs()
            resolved = resolving(self._resolver, arrays, keywords)
            builds = self.compiler.compiled(resolved.builds)
        plan, rows = (
            Plan(context, self.memory, resolved, builds, arrays, forms),
            next(iter(arrays.values())).rows,
        )
        if resolved.rows and plan.sizes_if_alike(rows, forms):
            if self._varying.get(kind) is None:
                remember(self._varying, kind, plan.varying)
            if self._varying[kind] == plan.varying:
                key = self._range_key(kind, forms, rows)
                remember(self._ranges, key, [*self._ranges.get(key, ()), plan])
        return plan, rows, plan.sizes(rows)


def caller_of(context: Context) -> Caller:
    try:
        caller: Caller = context.calls
    except AttributeError:
        raise TypeError("context: should be what open_context() returns") from None
    return caller
