"""Where a call's scratch and counters lie.

Scratch comes from the caller's library on each call, so a graph of PyTorch's owns its scratch as
it owns any tensor. Counters must be zero between calls, so they stay: each stream has its own, and
so has each stream of each captured graph, until that graph is destroyed. They take little room, and
come from the driver, since PyTorch's graph trees allow no lasting allocation within a call.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

from ridgepoint.device.context import Context
from ridgepoint.runtime.arrays import LIBRARIES, PER_THREAD_STREAM, unwrapped
from ridgepoint.spec.buffers import Buffer
from ridgepoint.spec.launch import round_up

ALIGNMENT = 256  # What cuBLAS asks of a workspace.
FEWEST_COUNTER_BYTES, CHUNK_BYTES = 32 << 10, 2 << 20


class Region(NamedTuple):
    address: int = 0
    nbytes: int = 0
    array: Any = None  # The PyTorch or CuPy array that keeps this memory allocated.


def offsets(buffers: Iterable[Buffer]) -> list[int]:
    """The offset of each buffer in a region, and then the end of the last."""
    return [0, *accumulate(round_up(buffer.nbytes, ALIGNMENT) for buffer in buffers)]


def allocate(like: Any, nbytes: int, stream: int | None) -> Region:
    """From the library of the array `like`, for use on that stream or on its current one."""
    like = unwrapped(like)
    array, address = LIBRARIES[type(like)].allocate(like, nbytes + ALIGNMENT, stream)
    return Region(address + -address % ALIGNMENT, nbytes, array)


@dataclass
class _Owner:
    """A stream, or a stream within one graph. A region that has become too small is kept, since
    launches may still point into it. `keeps_scratch` is None until a graph's first scratch shows
    whether the library would lend that memory to others."""

    keeps_scratch: bool | None
    is_gone: Callable[[], bool] = lambda: False
    counters: list[Region] = field(default_factory=lambda: [Region()])
    scratch: list[Region] = field(default_factory=lambda: [Region()])


class Memory:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._thread = threading.local()
        self._owners: dict[tuple[Hashable, int | None], _Owner] = {}
        self._lent: dict[Hashable, Region] = {}
        self._zeros: dict[int, list[Region]] = defaultdict(list)  # Free counters, by their size.
        self._add_zeros(FEWEST_COUNTER_BYTES)  # Later, the caller's library may hold all memory.

    def _identity(self, stream: int) -> Hashable:
        """The per-thread default stream has one handle, and is another stream in each thread."""
        if stream != PER_THREAD_STREAM or self._context.index is None:
            return stream
        token: Hashable = vars(self._thread).setdefault("stream", object())
        return token

    def _add_zeros(self, nbytes: int) -> None:
        chunk = max(nbytes, CHUNK_BYTES)
        with self._context.preparing():
            start = self._context.allocate_zeros(chunk)
        self._zeros[nbytes] += (Region(at, nbytes) for at in range(start, start + chunk, nbytes))

    def release_destroyed_graphs(self) -> None:
        for key in [key for key, owner in self._owners.items() if owner.is_gone()]:
            for region in self._owners.pop(key).counters[1:]:
                self._zeros[region.nbytes].append(region)

    def _owner(self, stream: int) -> _Owner:
        key = identity, capture = self._identity(stream), self._context.capture_of(stream)
        if key not in self._owners:
            self.release_destroyed_graphs()
            if capture is None:  # A library takes all per-thread streams for one.
                self._owners[key] = _Owner(keeps_scratch=identity != stream)
            else:
                self._owners[key] = _Owner(None, self._context.watch_graph(stream))
        return self._owners[key]

    def lend(self, stream: int, region: Region) -> None:
        """A graph may point into a region that was lent before, so that stays alive too."""
        before = self._lent.get(identity := self._identity(stream))
        self._lent[identity] = region._replace(array=(region.array, before))

    def counters(self, stream: int, nbytes: int) -> int:
        held = self._owner(stream).counters
        if nbytes > held[-1].nbytes:
            nbytes = max(FEWEST_COUNTER_BYTES, 1 << (nbytes - 1).bit_length())
            if not self._zeros[nbytes]:
                self._add_zeros(nbytes)
            held.append(self._zeros[nbytes].pop())
        return held[-1].address

    def scratch(self, like: Any, stream: int, nbytes: int) -> Region:
        """The caller holds the region until its launches are enqueued."""
        if self._lent and (lent := self._lent.get(self._identity(stream))):
            if nbytes > lent.nbytes:
                raise ValueError(
                    f"workspace: has {lent.nbytes:,} bytes, and this call needs {nbytes:,}"
                )
            return lent
        owner = self._owner(stream)
        if nbytes <= owner.scratch[-1].nbytes:
            return owner.scratch[-1]
        region = allocate(like, max(nbytes, 2 * owner.scratch[-1].nbytes), self._context.stream)
        if owner.keeps_scratch is None:
            owner.keeps_scratch = not LIBRARIES[type(region.array)].is_in_a_graphs_pool(
                region.address
            )
        if owner.keeps_scratch:
            owner.scratch.append(region)
        return region
