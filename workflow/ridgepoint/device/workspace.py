"""The memory that all calls on one stream share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Protocol

from ridgepoint.device.base import View
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.launch import round_up

ALIGNMENT = 256  # What cuBLAS asks of a workspace.


class Allocator(Protocol):
    def allocate(self, nbytes: int) -> int: ...
    def allocate_zeros(self, nbytes: int) -> int: ...


@dataclass(frozen=True)
class Region:
    address: int = 0
    nbytes: int = 0
    lender: Any = None  # The caller's array, which must stay alive.


def offsets(buffers: Iterable[Buffer], role: Role) -> list[int]:
    """The offset of each buffer of this role in the workspace, and then the end of the last."""
    sizes = (round_up(buffer.nbytes, ALIGNMENT) for buffer in buffers if buffer.role is role)
    return [0, *accumulate(sizes)]


class Workspace:
    """Scratch and state have separate regions. Every call leaves the state zero, so calls with
    different layouts can follow each other.

    A region that has become too small is never freed, since a graph may still point into it.
    """

    def __init__(self, allocator: Allocator) -> None:
        self._allocate = {Role.SCRATCH: allocator.allocate, Role.STATE: allocator.allocate_zeros}
        self._regions = {role: [Region()] for role in self._allocate}

    def borrow(self, region: Region) -> None:
        self._regions[Role.SCRATCH].append(region)

    def _start(self, role: Role, nbytes: int) -> int:
        region = self._regions[role][-1]
        if nbytes > region.nbytes:
            if region.lender is not None:
                raise ValueError(
                    f"workspace: has {region.nbytes:,} bytes, and this call needs {nbytes:,}"
                )
            nbytes = max(nbytes, 2 * region.nbytes)
            self._regions[role].append(region := Region(self._allocate[role](nbytes), nbytes))
        return region.address

    def views(self, buffers: Sequence[Buffer]) -> dict[str, View]:
        views: dict[str, View] = {}
        for role in self._regions:
            its = [buffer for buffer in buffers if buffer.role is role]
            *starts, end = offsets(its, role)
            start = self._start(role, end)
            views |= {b.name: View(b, start + at) for b, at in zip(its, starts, strict=True)}
        return views
