"""What the GPU and the CPU executor have in common."""

import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgepoint.errors import Unsupported
from ridgepoint.plan.buffers import TYPE_NAMES, Buffer, Role
from ridgepoint.plan.launch import (
    Argument,
    Binding,
    Float64,
    Int64,
    Pointer,
    TensorMap,
    round_up,
)


def numpy_type(dtype: str) -> Any:
    if hasattr(np, name := TYPE_NAMES[dtype]):
        return np.dtype(name)
    import ml_dtypes  # It takes a second, which many workers need not spend.

    return np.dtype(getattr(ml_dtypes, name))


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
        """For a kernel that makes what all others may only read."""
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
    buffers = {name: view.buffer for name, view in views.items()}
    return Binding(buffers, {name: view.address for name, view in views.items()}, **rest)


def pack(
    argument: Argument, views: Views, encode_map: Callable[[TensorMap, View], bytes]
) -> tuple[bytes, int]:
    """An argument's bytes and alignment, as C lays it out."""
    match argument:
        case int():
            return struct.pack("i", argument), 4
        case float():
            return struct.pack("f", argument), 4
        case Int64(value):
            return struct.pack("q", value), 8
        case Float64(value):
            return struct.pack("d", value), 8
        case Pointer(name):
            return struct.pack("Q", views[name].address), 8
        case TensorMap():
            return encode_map(argument, views[argument.buffer]), 64
    packed, widest = b"", 1
    for field in argument:
        data, alignment = pack(field, views, encode_map)
        packed = packed.ljust(round_up(len(packed), alignment), b"\0") + data
        widest = max(widest, alignment)
    return packed.ljust(round_up(len(packed), widest), b"\0"), widest


def lay_out(arguments: list[bytes], spare: int = 0) -> tuple[NDArray[np.uint8], list[int]]:
    """A block of host memory with the arguments after `spare` bytes, and their addresses."""
    block = np.zeros(spare + sum(round_up(len(data), 64) for data in arguments) + 64, np.uint8)
    offset = round_up(block.ctypes.data + spare, 64) - block.ctypes.data
    addresses = []
    for data in arguments:
        block[offset : offset + len(data)] = np.frombuffer(data, np.uint8)
        addresses.append(block.ctypes.data + offset)
        offset += round_up(len(data), 64)
    return block, addresses
