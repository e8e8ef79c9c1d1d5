"""An operation or a sequence, bound for a range of M. A call patches it and launches."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ridgepoint.device.base import View
from ridgepoint.device.context import Context
from ridgepoint.device.movable import movable
from ridgepoint.runtime import checking
from ridgepoint.runtime.arrays import Form, Packed
from ridgepoint.runtime.memory import Memory, offsets
from ridgepoint.runtime.signature import Resolved
from ridgepoint.runtime.weights import packings
from ridgepoint.spec.arguments import buffers_named
from ridgepoint.spec.buffers import ITEM_BYTES, Buffer, Role
from ridgepoint.spec.launch import Launch, with_builds
from ridgepoint.spec.rows import buffer_at, sizes_at, varies


class Plan:
    """`arrays` and `forms` are those of the call that it is made for. `builds` has the name of each
    part's build."""

    def __init__(
        self,
        context: Context,
        memory: Memory,
        resolved: Resolved,
        builds: Mapping[str, str],
        arrays: checking.DescribedArrays,
        forms: Sequence[Form],
    ) -> None:
        self._context, self._memory, self.resolved = context, memory, resolved
        self._program = program = with_builds(resolved.program, builds)
        self._build = builds.get("") if resolved.is_declared else None
        self._names, by_name = list(arrays), {each.name: each for each in resolved.operands}
        self._operands = operands = [by_name[name] for name in arrays]
        self.results = [place for place, each in enumerate(operands) if each.is_result]
        self._alignments = [
            ITEM_BYTES[each.dtype] if each.name in resolved.unaligned else checking.ALIGNMENT
            for each in operands
        ]
        self.varying = [place for place, each in enumerate(operands) if varies(each.shape)]
        self._forms, self._sizes = forms, [each.nbytes for each in operands]
        self._units = [array.stride_unit for array in arrays.values()]
        self._packed = [place for place, array in enumerate(arrays.values()) if array.packed]
        self._packings = packings(program, self._build, self._names)
        scratch, state = (
            [b for b in program.buffers if b.role is r] for r in (Role.SCRATCH, Role.STATE)
        )
        *self._scratch_offsets, self.scratch_bytes = offsets(scratch)
        *self._state_offsets, self._state_bytes = offsets(state)
        made = [buffer for packing in self._packings for buffer in packing.made]
        self._buffers = [*map(self._as_checked, operands, arrays.values()), *scratch, *state, *made]
        self._checked: Any = None
        self._call: Any = None

    def _as_checked(self, operand: Buffer, array: Any) -> Buffer:
        """The CPU executor lets only a constant be read before the previous kernel ends. Weights
        that may change are none to it, unless an earlier launch of the call has waited for them."""
        is_settled = self.resolved.is_settled or array.packed
        if not self.resolved.chained or not operand.may_be_read_early or is_settled:
            return operand
        later = (s.arguments for s in self._program.steps if isinstance(s, Launch) and s.overlaps)
        is_guarded = operand.name in buffers_named(tuple(later))
        role = Role.IN_OUT if operand.is_updated else Role.INPUT
        return operand if is_guarded else replace(operand, role=role, is_settled=False)

    def sizes(self, rows: int) -> list[int]:
        """The bytes that each argument spans at this M."""
        return [buffer_at(operand, rows).nbytes for operand in self._operands]

    def sizes_if_alike(self, rows: int, forms: Sequence[Form]) -> list[int] | None:
        """The same, if these arrays differ from those that were checked in M alone. It is told only
        arrays whose other forms are equal."""
        sizes, leading = self._sizes.copy(), forms[0][0][:-1]
        for place in self.varying:
            (shape, strides, *kind), operand = forms[place], self._operands[place]
            wanted, step = sizes_at(operand.shape, rows), self._units[place]
            is_by_rows = len(wanted) == 2 and wanted[0] == rows and shape == (*leading, wanted[1])
            if not (is_by_rows or shape == wanted) or kind != [*self._forms[place][2:]]:
                return None
            pitch, count = operand.pitch or wanted[-1], 1
            if shape[-1] > 1 and strides[-1] != step:
                return None
            for axis in range(len(shape) - 2, -1, -1):
                if shape[axis] > 1 and strides[axis] != step * pitch * count:
                    return None
                count *= shape[axis]
            sizes[place] = ((count - 1) * pitch + wanted[-1]) * ITEM_BYTES[operand.dtype]
        return sizes

    def check(self, addresses: Sequence[int], rows: int, sizes: list[int]) -> None:
        if (addresses, rows) == self._checked:
            return
        for name, address, alignment in zip(self._names, addresses, self._alignments, strict=True):
            if not address or address % alignment:
                checking.require_address(name, address, alignment)
        for i in self.results:
            start, size = addresses[i], sizes[i]
            for j, address in enumerate(addresses):
                if -sizes[j] < address - start < size and i != j:
                    result, other = (buffer_at(self._operands[each], rows) for each in (i, j))
                    if checking.overlap(result, other, address - start):
                        raise ValueError(f"{self._names[i]}: overlaps {self._names[j]} in memory")
        self._checked = (addresses, rows)

    def _views(self, addresses: Sequence[int]) -> dict[str, View]:
        return {b.name: View(b, at) for b, at in zip(self._buffers, addresses, strict=False)}

    def _settle(self, given: Sequence[Any], stream: int) -> None:
        """A chained call reads Packed weights at once, so whatever wrote them has to have ended."""
        for packed in (Packed.within(given[place]) for place in self._packed):
            if not packed.is_settled and self._context.capture_of(stream) is None:
                self._context.synchronize()
                packed.is_settled = True

    def __call__(
        self,
        given: Sequence[Any],
        addresses: Sequence[int],
        rows: int,
        stream: int,
        launches: bool,
        scratch: int = 0,
    ) -> None:
        """`scratch` is the address of scratch_bytes, if the caller has allocated them."""
        everything = [*addresses]
        if self.scratch_bytes:
            if not scratch:
                held = self._memory.scratch(given[0], stream, self.scratch_bytes)
                scratch = held.address
            everything += [scratch + at for at in self._scratch_offsets]
        if self._state_bytes:
            start = self._memory.counters(stream, self._state_bytes)
            everything += [start + at for at in self._state_offsets]
        for packing in self._packings:
            views = partial(self._views, everything)
            everything += packing.addresses(self._context, given, addresses, views, stream)
        if self._packed and self.resolved.chained:
            self._settle(given, stream)
        if self._call is None:
            with self._context.preparing():
                steps, views_now = self._program.steps, self._views(everything)
                self._call = movable(
                    self._context, steps, self._build, views_now, self.resolved.chained
                )
            # A library loads its kernels at its first call, which it may not do in a capture.
            launches = launches or not isinstance(steps[-1], Launch)
        self._call.move(everything, stream, rows)
        if launches:
            self._call()
