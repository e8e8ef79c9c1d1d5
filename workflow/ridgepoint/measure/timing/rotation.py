"""Which copy of the operands each call of a sample gets, and so what it finds in L2.

A kernel's cache hints decide what stays in L2, so no number of copies makes a second visit cold
for all kernels. Each call of a sample therefore has a copy to itself, and L2 is swept before it.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from ridgepoint.config.models import Cache
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.launch import ceil_div
from ridgepoint.spec.operation import Work

MOST_COPIES = 512  # For the lap, and again for the timed calls.
# Shares of a call's traffic. Below the first, even four samples' outputs are too few to slow an
# H100's L2. Below the second, it takes hundreds of calls to settle.
DIRTY_SHARE, STEADY_SHARE = 1 / 1536, 1 / 160
SAMPLE_BYTES = 3_200_000_000  # What an H100 reads in a millisecond.
MOST_SETTLING = 1024  # Calls.
SMALL_SHARE = 1 / 32  # A share of the bytes that a call moves.
MOST_BYTES = 8 << 30  # Of the timed calls' copies, where a call reads only part of its operands.
DWARFS_L2 = 100  # Of operands this many times L2, under 1% can stay there.


@dataclass(frozen=True)
class Rotation:
    """A sample is `lap` untimed calls, and then up to `timed` calls. Call i has copy i of
    `copies`, except that the operands in `single` have only one.

    With `warms_in_place`, in-out operands are restored just before the timed calls, which leaves
    them in L2. `flags` say where the state falls short of what was asked.

    A long run of cold calls fills L2 with outputs that await their write-back, which slows a kernel
    that streams with evict-first. Until L2's size has been written, the time swings with the
    number of calls so far. So a sample that `starts_dirty` has L2 overwritten before its lap.
    Where that is not enough, `settling` further untimed calls come first. They go round the lap's
    copies, but each has a spare copy of the `small` operands, and so of the outputs. Such a lap is
    at least half as long as the timed calls: after hundreds of calls on only three copies of its
    weights, a kernel with evict-first is 1% slower than in a long run on new ones.
    """

    lap: int
    timed: float
    copies: int
    single: frozenset[str] = frozenset()
    warms_in_place: bool = False
    flags: tuple[str, ...] = ()
    starts_dirty: bool = False
    settling: int = 0
    small: frozenset[str] = frozenset()

    @property
    def spares(self) -> dict[str, int]:
        return dict.fromkeys(self.small, self.settling)

    def checkable(self, calls: int) -> Sequence[int]:
        """The copies whose results can be checked after that many calls. An operand with one copy
        holds only the last call's."""
        return [(calls - 1) % self.copies] if self.single else range(min(calls, self.copies))


def rotation_for(
    work: Work,
    operands: Sequence[Buffer],
    cache: Cache,
    l2_bytes: int,
    l2_multiple: int,
    in_symbols: Collection[str] = (),
) -> Rotation:
    """The constants `in_symbols` fill some candidate's constant memory, and so have one copy."""
    is_resident = cache == "resident"
    single = frozenset(
        o.name
        for o in operands
        if (is_resident and o.role in (Role.INPUT, Role.OUTPUT))
        or (o.role is Role.CONSTANT and o.name in in_symbols)
    )
    in_place = sum(o.nbytes for o in operands if o.role is Role.IN_OUT)
    fits = sum(b.nbytes for b in work.buffers if not b.is_streamed) <= l2_bytes / 2
    lap = ceil_div(l2_multiple * l2_bytes, work.nbytes)
    shortfalls = {"too_few_copies": lap > MOST_COPIES, "exceeds_l2": is_resident and not fits}
    flags, lap = tuple(flag for flag in shortfalls if shortfalls[flag]), min(lap, MOST_COPIES)

    moved = Work(tuple(b for b in work.buffers if b.name not in single), 0).nbytes
    if not moved or (moved >= DWARFS_L2 * l2_bytes and not in_place):
        return Rotation(lap, math.inf, 1, single, flags=flags)
    stored = sum(o.nbytes for o in operands if o.name not in single)
    timed = min(MOST_COPIES, ceil_div(SAMPLE_BYTES, moved), ceil_div(MOST_BYTES, stored))
    if in_place and is_resident and fits:
        timed = min(timed, ceil_div(l2_bytes // 4, in_place))
        return Rotation(1, timed, 1 + timed, single, warms_in_place=True)
    results = (o for o in operands if o.is_result and o.name not in single)
    written = sum(o.bytes_written or o.nbytes for o in results)
    is_dirty = written >= DIRTY_SHARE * moved
    found = Rotation(lap, timed, lap + timed, single, flags=flags, starts_dirty=is_dirty)
    if in_place or not is_dirty or written >= STEADY_SHARE * moved:
        return found
    calls = min(MOST_SETTLING, ceil_div(l2_bytes, written))
    small = frozenset(o.name for o in operands if o.nbytes <= SMALL_SHARE * moved) - single
    lap = max(lap, timed // 2)
    return replace(found, lap=lap, copies=lap + timed, settling=max(0, calls - lap), small=small)
