"""Runs launches on the CPU executor, whose C++ is in `executor/`. It checks, and never times."""

import ctypes
import itertools
import struct
from ctypes import c_bool, c_char_p, c_size_t, c_uint, c_uint64, c_void_p
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ridgepoint.device.base import (
    Call,
    DeviceFault,
    OutOfMemory,
    View,
    Views,
    binding,
    lay_out,
    pack,
)
from ridgepoint.device.context import Context
from ridgepoint.errors import Unsupported
from ridgepoint.files import read_json
from ridgepoint.plan.buffers import ITEM_BYTES, Role
from ridgepoint.plan.card import Card
from ridgepoint.plan.launch import (
    Foreign,
    Launch,
    Memset,
    Step,
    TensorMap,
    round_up,
    three_dimensions,
)
from ridgepoint.plan.store import Store

_FAILED, _UNSUPPORTED = 1, 2


class _Region(ctypes.Structure):
    _fields_ = (
        *(("start", c_void_p), ("bytes", c_size_t), ("name", c_char_p)),
        *(("writable", c_bool), ("constant", c_bool)),
    )


class _Launch(ctypes.Structure):
    _fields_ = (
        *(("entry", c_void_p), ("arguments", c_void_p), ("argument_count", c_size_t)),
        *(("regions", ctypes.POINTER(_Region)), ("region_count", c_size_t)),
        *(("parameters", c_void_p), ("parameter_bytes", c_size_t)),
        *(("grid", c_uint * 3), ("block", c_uint * 3), ("shared_bytes", c_size_t)),
        *(
            ("cluster", c_size_t),
            ("resident_blocks", c_size_t),
            ("seed", c_uint64),
            ("chained", c_bool),
        ),
    )


def _encode_map(tensor_map: TensorMap, view: View) -> bytes:
    """Refuses what the driver would refuse."""
    item = ITEM_BYTES[view.buffer.dtype]
    (rows, columns), box = view.buffer.shape, tensor_map.box
    if columns * item % 16 or box[1] * item % 16 or not all(0 < size <= 256 for size in box):
        raise DeviceFault(f"{tensor_map}: rows must be multiples of 16 bytes, boxes at most 256")
    if 0 < tensor_map.swizzle_bytes < box[1] * item:
        raise DeviceFault(f"{tensor_map}: the box is wider than the swizzle")
    if tensor_map.swizzle_bytes > box[1] * item:
        raise Unsupported("the CPU executor lacks boxes that are narrower than their swizzle")
    return struct.pack(
        "16q", view.address, rows, columns, item, *box, tensor_map.swizzle_bytes, *[0] * 9
    )


def _region(view: View) -> _Region:
    buffer = view.buffer
    constant = buffer.role is Role.CONSTANT
    return _Region(
        view.address, buffer.nbytes, buffer.name.encode(), not buffer.read_only, constant
    )


class Cpu(Context):
    """Each launch draws its order of blocks and threads from `seed`."""

    def __init__(self, card: Card, store: Store, executor: str, seed: int) -> None:
        super().__init__(card, store, seed)
        self._streams = itertools.count(1)
        self._seeds = itertools.count(seed << 32)
        self._memory: dict[int, NDArray[np.uint8]] = {}
        self._libraries: dict[str, ctypes.CDLL] = {}
        path = store.build(executor, "so").resolve()
        self._executor = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)

    def allocate(self, nbytes: int) -> int:
        try:
            memory = np.empty(nbytes + 256, np.uint8)
        except MemoryError:
            raise OutOfMemory(nbytes) from None
        address = round_up(memory.ctypes.data, 256)
        self._memory[address] = memory
        return address

    def allocate_zeros(self, nbytes: int) -> int:
        self.fill(address := self.allocate(nbytes), nbytes, 0)
        return address

    def new_stream(self) -> int:
        """It only picks a workspace, since every call runs at once."""
        return next(self._streams)

    def free(self, address: int) -> None:
        del self._memory[address]

    def fill(self, address: int, nbytes: int, byte: int) -> None:
        ctypes.memset(address, byte, nbytes)

    def download(self, address: int, nbytes: int) -> NDArray[np.uint8]:
        return np.frombuffer(ctypes.string_at(address, nbytes), np.uint8)

    def synchronize(self) -> None:
        """Every call has ended by the time it returns."""

    def side_by_side(self, beside: Call, main: Call) -> Call:
        raise Unsupported("the CPU executor has one stream")

    def bind(self, step: Step, build: str | None, views: Views, chained: bool) -> Call:
        if isinstance(step, Memset):
            view = views[step.buffer]
            return partial(self.fill, view.address, view.buffer.nbytes, 0)
        if isinstance(step, Foreign):
            told = {"stream": 0, "chained": chained, "library": None}
            return step.bind(binding(views, **told, on_card=False, copy=ctypes.memmove))
        if not isinstance(step, Launch) or build is None:
            raise Unsupported("a library needs a GPU")
        packed = [pack(argument, views, _encode_map)[0] for argument in step.arguments]
        block, addresses = lay_out(packed, spare=16 * len(packed))
        table = [n for at, data in zip(addresses, packed, strict=True) for n in (at, len(data))]
        block[: 8 * len(table)].view(np.uint64)[:] = table
        launch = _Launch(
            *(self._entry(build, step.kernel), block.ctypes.data, len(packed)),
            *((_Region * len(views))(*map(_region, views.values())), len(views)),
            *(block.ctypes.data, block.nbytes),
            *(three_dimensions(step.grid), three_dimensions(step.block), step.shared_bytes),
            *(step.cluster, self.card.multiprocessors, 0, chained and step.chainable),
        )
        return partial(self._run, step.kernel, launch, block)

    def _entry(self, build: str, kernel: str) -> c_void_p:
        if build not in self._libraries:
            if lack := read_json(self.store.build(build))["cpu_lacks"]:
                raise Unsupported(lack)
            try:
                library = ctypes.CDLL(str(self.store.build(build, "so").resolve()))
            except OSError as error:
                raise Unsupported(
                    f"the CPU executor has an {str(error).split(': ', 1)[-1]}"
                ) from None
            library.executor_touch_shared()
            self._libraries[build] = library
        entry = getattr(self._libraries[build], f"executor_entry_{kernel}", None)
        if entry is None:
            raise DeviceFault(f"the source has no kernel named {kernel}")
        return ctypes.cast(entry, c_void_p)

    def _run(self, kernel: str, launch: _Launch, _keep_alive: object) -> None:
        launch.seed = next(self._seeds)
        reason = c_char_p()
        outcome = self._executor.executor_run(ctypes.byref(launch), ctypes.byref(reason))
        text = (reason.value or b"").decode()
        if outcome == _FAILED:
            raise DeviceFault(f"{kernel}: {text}")
        if outcome == _UNSUPPORTED:
            raise Unsupported(f"the CPU executor lacks {text}")
