"""A call that is ready to launch on one stream, at whatever addresses its arrays have."""

from collections.abc import Sequence

from ridgepoint.calls import checking
from ridgepoint.calls.resolving import ResolvedCall
from ridgepoint.device.movable import MovableCall
from ridgepoint.spec.buffers import ITEM_BYTES


class Places:
    """Checks the addresses of a call's arguments, which come in the order of `names`."""

    def __init__(self, resolved: ResolvedCall, names: Sequence[str]) -> None:
        by_name = {operand.name: operand for operand in resolved.operands}
        self._names = names
        self.operands = [by_name[resolved.operand_of.get(name, name)] for name in names]
        self.results = [i for i, operand in enumerate(self.operands) if operand.is_result]
        self._alignments = [
            ITEM_BYTES[o.dtype] if o.name in resolved.unaligned else checking.ALIGNMENT
            for o in self.operands
        ]
        self._sizes = [operand.nbytes for operand in self.operands]

    def check(self, addresses: Sequence[int]) -> None:
        for name, address, alignment in zip(self._names, addresses, self._alignments, strict=True):
            if not address or address % alignment:
                checking.require_address(name, address, alignment)
        for i in self.results:
            start, size = addresses[i], self._sizes[i]
            for j, address in enumerate(addresses):
                may_overlap = -self._sizes[j] < address - start < size and i != j
                if may_overlap and checking.overlap(
                    self.operands[i], self.operands[j], address - start
                ):
                    raise ValueError(f"{self._names[i]}: overlaps {self._names[j]} in memory")


class BoundCall:
    def __init__(self, places: Places, call: MovableCall, addresses: Sequence[int]) -> None:
        self.results, self._places, self._call = places.results, places, call
        self._names = [operand.name for operand in places.operands]
        self._addresses = addresses

    def __call__(self, addresses: Sequence[int]) -> None:
        if addresses != self._addresses:
            self._places.check(addresses)
            self._addresses = ()  # If the move fails half way, the next call moves again.
            self._call.move(dict(zip(self._names, addresses, strict=True)))
            self._addresses = addresses
        self._call()
