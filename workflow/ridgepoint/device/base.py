"""What the GPU and the CPU executor have in common."""

import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from ridgepoint.errors import Unsupported
from ridgepoint.plan.buffers import Buffer
from ridgepoint.plan.card import Card
from ridgepoint.plan.launch import Argument, Float64, Int64, Pointer, Step, TensorMap, round_up

DTYPES: dict[str, Any] = {
    "u8": np.uint8,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "bf16": ml_dtypes.bfloat16,
    "fp16": np.float16,
    "fp32": np.float32,
    "fp64": np.float64,
    "i64": np.int64,
}


class DeviceFault(Exception):
    """A kernel or a driver call failed. The device may be unusable afterwards."""


class OutOfMemory(Unsupported):
    def __init__(self, nbytes: int) -> None:
        super().__init__(f"out of memory: an allocation of {nbytes / 1e9:.2f} GB failed")


@dataclass(frozen=True)
class View:
    buffer: Buffer
    address: int

    def rows(self, rows: range) -> "View":
        height, *rest = self.buffer.shape
        start = self.address + rows.start * (self.buffer.nbytes // height)
        return View(replace(self.buffer, shape=(len(rows), *rest)), start)


Views = Mapping[str, View]
Call = Callable[[], None]


class Device(Protocol):
    card: Card

    def allocate(self, nbytes: int) -> int: ...
    def free(self, address: int) -> None: ...
    def fill(self, address: int, nbytes: int, byte: int) -> None: ...
    def download(self, address: int, nbytes: int) -> NDArray[np.uint8]: ...
    def synchronize(self) -> None: ...

    def bind(self, step: Step, build: str | None, views: Views, chained: bool) -> Call:
        """Does all the host's work now. The result only enqueues the step."""

    def side_by_side(self, beside: Call, main: Call) -> Call:
        """Runs a step that was bound to the second stream, and the one after it."""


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
