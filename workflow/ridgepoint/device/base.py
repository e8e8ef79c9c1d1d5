"""What the GPU and the CPU executor have in common."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ridgepoint.errors import Unsupported
from ridgepoint.spec.buffers import TYPE_NAMES, Buffer, Role
from ridgepoint.spec.launch import Binding, ToSymbol


def named_type(name: str) -> Any:
    if hasattr(np, name):
        return np.dtype(name)
    import ml_dtypes  # It takes a second, which many workers need not spend.

    return np.dtype(getattr(ml_dtypes, name))


def numpy_type(dtype: str) -> Any:
    return named_type(TYPE_NAMES[dtype])


class DeviceFault(RuntimeError):
    """A kernel or a driver call failed. The device may be unusable afterwards."""


class OutOfMemory(Unsupported):
    def __init__(self, nbytes: int, what: str = "one more buffer") -> None:
        super().__init__(f"out of memory: {what} needs {nbytes / 1e9:,.2f} GB")


@dataclass(frozen=True)
class View:
    buffer: Buffer
    address: int

    @property
    def writable(self) -> "View":
        """This view as an output, for the kernel that fills a buffer which all others only read."""
        return View(replace(self.buffer, role=Role.OUTPUT), self.address)

    def rows(self, rows: range) -> "View":
        height, *rest = self.buffer.shape
        start = self.address + rows.start * (self.buffer.nbytes // height)
        return View(replace(self.buffer, shape=(len(rows), *rest)), start)


Views = Mapping[str, View]
Call = Callable[[], None]


def in_turn(calls: list[Call]) -> Call:
    def all_of_them() -> None:
        for call in calls:
            call()

    return calls[0] if len(calls) == 1 else all_of_them


def binding(views: Views, **rest: Any) -> Binding:
    buffers = {name: view.buffer.as_stored for name, view in views.items()}
    return Binding(buffers, {name: view.address for name, view in views.items()}, **rest)


def require_room(step: ToSymbol, view: View, nbytes: int) -> None:
    if view.buffer.nbytes > nbytes:
        raise Unsupported(
            f"{step.symbol} holds {nbytes} bytes, and {step.buffer} has {view.buffer.nbytes}"
        )
