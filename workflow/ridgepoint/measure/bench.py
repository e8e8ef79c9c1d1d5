"""A case's buffers on the device: copies for the calls to rotate over, with guard bands between."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgepoint.device.base import Call, View, in_turn, numpy_type
from ridgepoint.device.context import Context
from ridgepoint.device.movable import movable
from ridgepoint.spec.arguments import Argument, Int64, Pointer
from ridgepoint.spec.buffers import RANGES, REAL, Buffer, Role, Trial
from ridgepoint.spec.case import Arrays
from ridgepoint.spec.drawing import draw_argument
from ridgepoint.spec.launch import Launch, Program, ceil_div, round_up
from ridgepoint.store.keys import key_of

GUARD_BYTES = 4096
MOST_TOTALS = 8  # Words that a tool other than the fingerprint may report.
POISON = 0xFF  # NaN in every floating-point type, so that a stray read spoils the result too.


OTHER_POISON = 0x5A  # Any bits are a valid integer, so integer outputs meet two kinds.


def deliver(calls: Iterable[Call]) -> None:
    """Copies the results of functions that return them to the outputs. See ExternalCall."""
    for call in calls:
        getattr(call, "deliver", lambda: None)()


def footprint(operands: Iterable[Buffer], copies: int = 1, single: Collection[str] = ()) -> int:
    """The bytes that a bench takes, without the candidates' workspaces."""

    def copies_of(operand: Buffer) -> int:
        starts = min(2, copies) if operand.is_updated else 0
        return 1 if operand.name in single else copies + starts

    return sum(operand.nbytes * copies_of(operand) for operand in operands)


def as_stored(values: NDArray[Any], dtype: str) -> NDArray[Any]:
    """The values in an operand's type. 4-bit ones take a byte each."""
    if dtype == "u4":
        return values.astype(np.uint8, copy=False)
    if values.dtype.itemsize < 4 and dtype not in RANGES and values.dtype != numpy_type(dtype):
        values = values.astype(np.float32)  # The narrow types have no casts between them.
    return np.ascontiguousarray(values, numpy_type(dtype))


def as_bytes(values: NDArray[Any], dtype: str) -> NDArray[np.uint8]:
    if dtype == "u4":
        low, high = as_stored(values, dtype).reshape(-1, 2).T
        return np.ascontiguousarray(low | high << 4)
    return as_stored(values, dtype).view(np.uint8)


@dataclass
class Allocation:
    """A guard band, then each copy followed by another band."""

    buffer: Buffer
    copies: int
    guard: int
    address: int = 0
    intact: list[int] = field(default_factory=list)  # Fingerprints before any candidate ran.

    @property
    def stride(self) -> int:
        return round_up(self.buffer.nbytes, self.guard or 16) + self.guard

    @property
    def nbytes(self) -> int:
        return self.guard + self.copies * self.stride

    def view(self, copy: int) -> View:
        return View(self.buffer, self.address + self.guard + copy % self.copies * self.stride)

    def from_byte(self, first: int) -> View:
        """The allocation from this byte on, guard bands included."""
        rest = Buffer(self.buffer.name, (self.nbytes - first,), "u8", self.buffer.role)
        return View(rest, self.address + first)


class Bench:
    """The operands of one case, and the candidates' workspaces.

    Even copies hold one draw of the operands and odd copies another. So two references cover all
    copies, and no call can pass with the output of the call before it. The initial values of an
    in-out operand are kept in `starts`, which no candidate sees. The operands in `single` have
    one copy. Those in `spares` have so many further copies, for calls whose results are not judged.
    """

    def __init__(
        self,
        device: Context,
        tools: str,
        operands: Iterable[Buffer],
        copies: int = 1,
        guard: int = GUARD_BYTES,
        single: Collection[str] = (),
        spares: Mapping[str, int] | None = None,
    ) -> None:
        self.device = device
        self._guard = guard
        self.copies = copies
        self.drawn_by: object = None  # The judge whose values it holds.
        self._tools = tools
        self._workspaces: dict[Hashable, Allocation] = {}
        self._prepared: set[Hashable] = set()
        self.operands: dict[str, Allocation] = {}
        self.starts: dict[str, Allocation] = {}
        self._spares = spares = spares or {}
        most_copies = copies + max(spares.values(), default=0)
        self._sums = device.allocate(8 * max(MOST_TOTALS, 2 * most_copies + 1))
        try:
            for operand in operands:
                self.operands[operand.name] = self._allocate(
                    operand, 1 if operand.name in single else copies + spares.get(operand.name, 0)
                )
                if operand.is_updated:
                    start = replace(operand, role=Role.INPUT, bytes_written=0)
                    self.starts[operand.name] = self._allocate(start, min(2, copies))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.device.free(self._sums)
        for allocation in self._all():
            self.device.free(allocation.address)

    def _all(self) -> list[Allocation]:
        return [*self.operands.values(), *self.starts.values(), *self._workspaces.values()]

    def _allocate(self, buffer: Buffer, copies: int) -> Allocation:
        allocation = Allocation(buffer, copies, self._guard)
        allocation.address = self.device.allocate(allocation.nbytes)
        self.device.fill(allocation.address, allocation.nbytes, POISON)
        allocation.intact = self.fingerprints(allocation)
        return allocation

    def tool(
        self, kernel: str, views: Mapping[str, View], items: int, rows: int, *arguments: Argument
    ) -> Call:
        """Binds a harness kernel, with a grid that is `rows` blocks high. It may write to any
        view."""
        card = self.device.card
        threads = 8 if card.is_cpu else 256  # More threads only slow the CPU executor.
        enough = ceil_div(32 * card.multiprocessors, max(4, rows))
        blocks = min(ceil_div(items, 4 * threads), 1 if card.is_cpu else enough)
        writable = {name: view.writable for name, view in views.items()}
        return self.device.bind(
            Launch(kernel, (blocks, rows), (threads,), arguments), self._tools, writable, False
        )

    def totals(
        self,
        count: int,
        kernel: str,
        views: Mapping[str, View],
        items: int,
        rows: int,
        *arguments: Argument,
    ) -> NDArray[np.uint64]:
        """Runs a tool whose last argument is `count` 64-bit words that start at zero."""
        self.device.fill(self._sums, 8 * count, 0)
        sums = View(Buffer("sums", (count,), "i64", Role.OUTPUT), self._sums)
        self.tool(kernel, {**views, "sums": sums}, items, rows, *arguments, Pointer("sums"))()
        return self.device.download(self._sums, 8 * count).view(np.uint64)

    def fingerprints(self, allocation: Allocation) -> list[int]:
        """64-bit hashes of the guard bands (at even indices) and of the copies (at odd indices)."""
        regions, nbytes = 2 * allocation.copies + 1, allocation.buffer.nbytes
        sizes = map(Int64, (self._guard, nbytes, allocation.stride))
        work = ({"all": allocation.from_byte(0)}, ceil_div(nbytes, 8), regions)
        return list(map(int, self.totals(regions, "fingerprint", *work, Pointer("all"), *sizes)))

    def draw(self, seed: Any, trial: Trial = REAL, given: Sequence[Arrays] = ({},)) -> None:
        """Fills the inputs and constants, and repairs all guard bands.

        The copies take the sets of arrays in `given` in turn. Other operands get random values.
        """
        for allocation in self._all():
            self.device.fill(allocation.address, allocation.nbytes, POISON)
        self.drawn_by = None
        self._prepared.clear()
        self.device.kept.clear()
        for name, allocation in (self.operands | self.starts).items():
            buffer, draws = allocation.buffer, min(2, allocation.copies)
            if name in given[0]:
                sets = [as_bytes(arrays[name], buffer.dtype) for arrays in given]
                for copy in range(draws):
                    self.device.upload(allocation.view(copy).address, sets[copy % len(sets)])
            elif values := buffer.trials.get(trial, buffer.values):
                # Each operand has its own sequence, so that one's size changes no other's values.
                sequence = int(key_of(seed, name, trial.name.upper()), 16) >> 1
                draw = draw_argument(buffer, values, sequence, 0, allocation.stride)
                work = ({"first": allocation.from_byte(self._guard)}, draw.count, draws)
                self.tool(f"draw_{buffer.dtype}", *work, Pointer("first"), draw)()
            else:
                continue
            if allocation.copies > draws:
                self._repeat(allocation, allocation, draws, allocation.copies - draws)()
            allocation.intact = self.fingerprints(allocation)

    def _repeat(self, source: Allocation, target: Allocation, first: int, count: int) -> Call:
        """A call that fills `count` copies, from an even `first`, with the source's first two in
        turn."""
        views = {
            "to": target.from_byte(self._guard + first * target.stride),
            "from": source.from_byte(self._guard),
        }
        pieces = ceil_div(source.buffer.nbytes, 16)
        sizes = map(Int64, (pieces, source.stride))
        return self.tool("restore", views, pieces, count, *map(Pointer, views), *sizes)

    def restore(self, copies: int) -> Call:
        """A call that resets the first `copies` copies of the in-out operands to their initial
        values."""
        starts = self.starts.items()
        return in_turn([self._repeat(s, self.operands[name], 0, copies) for name, s in starts])

    def allocations(self, program: Program, build: str | None) -> dict[str, Allocation]:
        """The operands and the program's workspaces. Candidates that ask for the same workspace,
        or prepare their weights in the same way, share it."""
        found = dict(self.operands)
        for buffer in program.buffers:
            rotates = buffer.role is Role.CONSTANT
            key = (buffer, build, program.prepare) if rotates else buffer
            if key not in self._workspaces:
                self._workspaces[key] = self._allocate(buffer, self.copies if rotates else 1)
            found[buffer.name] = self._workspaces[key]
        return found

    def views(self, program: Program, build: str | None, copy: int = 0) -> dict[str, View]:
        return {name: a.view(copy) for name, a in self.allocations(program, build).items()}

    def call(
        self, program: Program, build: str | None, copy: int = 0, chained: bool = False
    ) -> Call:
        return self.device.bind_all(program.steps, build, self.views(program, build, copy), chained)

    def calls(
        self, program: Program, build: str | None, chained: bool
    ) -> Callable[[int, int | None], Call]:
        """A function that gives the call on a copy, and on a spare copy of those that have one.
        Launches on a card are bound once and moved, which saves laying out their arguments."""
        allocations, bind = self.allocations(program, build), self.device.bind_all

        def views(copy: int, spare: int | None) -> dict[str, View]:
            places = {} if spare is None else dict.fromkeys(self._spares, self.copies + spare)
            return {name: a.view(places.get(name, copy)) for name, a in allocations.items()}

        if self.device.card.is_cpu or not all(isinstance(s, Launch) for s in program.steps):
            return lambda *place: bind(program.steps, build, views(*place), chained)
        launches = movable(self.device, program.steps, build, views(0, None), chained)

        def on(copy: int, spare: int | None) -> Call:
            addresses = [view.address for view in views(copy, spare).values()]
            return in_turn([partial(launches.move, addresses, None), launches])

        return on

    def _prepare(self, program: Program, build: str | None) -> None:
        made = [buffer for buffer in program.buffers if buffer.role is Role.CONSTANT]
        key = (tuple(made), build, program.prepare)
        if not program.prepare or key in self._prepared:
            return
        for copy in range(self.copies):
            views = self.views(program, build, copy)
            for buffer in made:
                views[buffer.name] = views[buffer.name].writable
            self.device.bind_all(program.prepare, build, views, False)()
        for buffer in made:
            allocation = self.allocations(program, build)[buffer.name]
            allocation.intact[1::2] = self.fingerprints(allocation)[1::2]
        self._prepared.add(key)

    def reset(self, program: Program, build: str | None, poison: int = POISON) -> None:
        """Prepares the weights, fills outputs and scratch with NaN, zeroes the state and
        restores the in-out operands. The first copy of an integer output gets `poison`."""
        self._prepare(program, build)
        self.device.bind_all(program.constants, build, self.views(program, build), False)()
        for allocation in self.allocations(program, build).values():
            buffer = allocation.buffer
            if buffer.read_only:
                continue
            self.device.fill(allocation.address, allocation.nbytes, POISON)
            if buffer.role is Role.STATE:
                self.device.fill(allocation.view(0).address, buffer.nbytes, 0)
            elif buffer.role is Role.OUTPUT and buffer.dtype in RANGES:
                self.device.fill(allocation.view(0).address, buffer.nbytes, poison)
        self.restore(self.copies)()

    def damage(self, program: Program, build: str | None) -> str:
        """Describes any forbidden write since `reset`, or returns an empty string."""
        for name, allocation in (*self.allocations(program, build).items(), *self.starts.items()):
            now = self.fingerprints(allocation)
            if now[::2] != allocation.intact[::2]:
                return f"wrote outside {name}"
            if allocation.buffer.read_only and now[1::2] != allocation.intact[1::2]:
                return f"changed its input {name}"
            if allocation.buffer.role is Role.STATE and any(now[1::2]):
                return f"did not leave its state {name} zero"
        return ""

    def read(self, view: View) -> NDArray[Any]:
        raw = self.device.download(view.address, view.buffer.nbytes)
        if view.buffer.dtype == "u4":
            return np.stack([raw & 15, raw >> 4], -1).astype(np.int32).reshape(view.buffer.shape)
        values: NDArray[Any] = raw.view(numpy_type(view.buffer.dtype))
        return values.reshape(view.buffer.shape)
