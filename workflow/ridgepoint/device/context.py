"""The one object that runs launches, for the pipeline and for `ridgepoint.calls` alike."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgepoint.device.base import Call, Views, in_turn
from ridgepoint.device.hazards import Hazards
from ridgepoint.errors import require
from ridgepoint.spec.card import Card
from ridgepoint.spec.launch import HostCall, Launch, Matmul, Memset, Program, Step, ToSymbol
from ridgepoint.store.layout import Store


def stream_handle(stream: Any) -> int:
    """The handle of a PyTorch, CuPy or PyCUDA stream. A handle is returned as it is."""
    names = (name for name in ("cuda_stream", "ptr", "handle") if hasattr(stream, name))
    try:
        return operator.index(getattr(stream, next(names, ""), stream))
    except TypeError:
        raise TypeError(f"stream: found a {type(stream).__name__}, which is no stream") from None


class Context(ABC):
    """Owns the streams, the random generator, and on a card cuBLAS's handles.

    docs/calls.md says which of its members are public.
    """

    index: int | None = None  # The CUDA device index.

    def __init__(self, card: Card, store: Store, seed: int) -> None:
        self.card, self.store = card, store
        self.seed, self.offset = seed, 0
        self.calls: Any = None  # The Caller of `ridgepoint.calls`.
        self.kept: dict[Hashable, Any] = {}  # See Binding.
        self.hazards = Hazards()  # Only the CPU executor finds any.
        self._stream: int | None = None

    @property
    def stream(self) -> int | None:
        """The current stream's handle, or None where none has been chosen."""
        return self._stream

    @stream.setter
    def stream(self, stream: Any) -> None:
        self._stream = None if stream is None else stream_handle(stream)

    @contextmanager
    def using(self, stream: Any) -> Iterator[None]:
        before, self.stream = self.stream, stream
        try:
            yield
        finally:
            self.stream = before

    def advance(self, count: int) -> tuple[int, int]:
        """Reserves `count` random numbers, and returns the seed and the offset of the first."""
        if operator.index(count) < 0:
            raise ValueError(f"count: found {count}, which is negative")
        self.offset += count
        return self.seed, self.offset - count

    def bind_all(
        self, steps: Iterable[Step], build: str | None, views: Views, chained: bool
    ) -> Call:
        return in_turn(self.bind_each(steps, build, views, chained))

    def bind_each(
        self, steps: Iterable[Step], build: str | None, views: Views, chained: bool
    ) -> list[Call]:
        calls: list[Call] = []
        beside = False
        for step in steps:
            if isinstance(step, Launch):
                call = self.bind(step, step.build or build, views, chained or step.overlaps)
            else:
                call = self.bind(step, build, views, chained)
            calls.append(self.side_by_side(calls.pop(), call) if beside else call)
            beside = isinstance(step, Matmul) and step.beside
        return calls

    def enqueue(self, call: Callable[..., None], *arguments: Any) -> None:
        """Makes the call from any thread, whichever GPU is current in that thread."""
        call(*arguments)

    def preparing(self) -> AbstractContextManager[None]:
        """Allows allocation and binding, even while the caller is capturing a graph."""
        return nullcontext()

    def capture_of(self, stream: int) -> int | None:
        """The id of the capture that the stream is part of, if any."""
        return None

    def watch_graph(self, stream: int) -> Callable[[], bool]:
        """A function that says whether the graph which this stream is being captured into, and
        every instance of it, has been destroyed."""
        raise NotImplementedError

    def require_support(self, program: Program, views: Views) -> None:
        """Raises Unsupported where a library would refuse a step."""
        ours = Launch | HostCall | Memset | ToSymbol
        require(all(isinstance(s, ours) for s in program.steps), "a library needs a GPU")

    def occupancy(self, launch: Launch, build: str) -> float | None:
        """The share of a multiprocessor's threads that this kernel can hold at once."""
        return None

    def resident_clusters(self, launch: Launch, build: str) -> int:
        """How many of this launch's clusters the card holds at once."""
        return max(1, self.card.multiprocessors // launch.cluster)

    def profiled(self, is_on: bool) -> AbstractContextManager[None]:
        return nullcontext()

    def forget_all(self) -> None:
        """Frees all that was allocated or bound, so that the next job starts as on a new device."""
        self.kept.clear()

    @abstractmethod
    def new_stream(self) -> int: ...

    @abstractmethod
    def allocate(self, nbytes: int) -> int: ...

    @abstractmethod
    def allocate_zeros(self, nbytes: int) -> int:
        """Allocates zeroed memory. When it returns, every stream sees the zeros."""

    @abstractmethod
    def free(self, address: int) -> None: ...

    @abstractmethod
    def fill(self, address: int, nbytes: int, byte: int) -> None: ...

    @abstractmethod
    def upload(self, address: int, data: NDArray[np.uint8]) -> None: ...

    @abstractmethod
    def download(self, address: int, nbytes: int) -> NDArray[np.uint8]: ...

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def bind(self, step: Step, build: str | None, views: Views, chained: bool) -> Call:
        """Does all of a step's host work now. The returned call only enqueues it, on the stream
        that is current now."""

    @abstractmethod
    def side_by_side(self, beside: Call, main: Call) -> Call:
        """Joins a step that was bound to the second stream with the step after it, so that they
        run at the same time."""
