"""Runs launches on the CPU executor, whose C++ is in `executor/`. It checks, and never times."""

import ctypes
import itertools
from ctypes import c_bool, c_char_p, c_int64, c_size_t, c_uint, c_uint64, c_void_p
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ridgepoint.build.toolchain import nvcc
from ridgepoint.device.arguments import host_arguments, packed_arguments, with_table
from ridgepoint.device.base import (
    Call,
    DeviceFault,
    OutOfMemory,
    View,
    Views,
    binding,
    require_room,
)
from ridgepoint.device.context import Context
from ridgepoint.device.launcher import Outcome, entry_name
from ridgepoint.errors import Unsupported
from ridgepoint.files import read_json
from ridgepoint.spec.arguments import TensorMap
from ridgepoint.spec.buffers import ITEM_BYTES
from ridgepoint.spec.card import Card
from ridgepoint.spec.launch import (
    ExternalCall,
    HostCall,
    Launch,
    Memset,
    Step,
    ToSymbol,
    round_up,
    three_dimensions,
)
from ridgepoint.store.layout import Store

_FAILED, _UNSUPPORTED = 1, 2


# These three mirror the structs in executor/machine.h and executor/include/ptx/bulk_copy.cuh.
class _Region(ctypes.Structure):
    _fields_ = (
        ("start", c_void_p),
        ("bytes", c_size_t),
        ("name", c_char_p),
        ("writable", c_bool),
        ("constant", c_bool),
    )


class _Launch(ctypes.Structure):
    _fields_ = (
        ("entry", c_void_p),
        ("arguments", c_void_p),
        ("argument_count", c_size_t),
        ("regions", ctypes.POINTER(_Region)),
        ("region_count", c_size_t),
        ("parameters", c_void_p),
        ("parameter_bytes", c_size_t),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_size_t),
        ("cluster", c_size_t),
        ("resident_blocks", c_size_t),
        ("seed", c_uint64),
        ("chained", c_bool),
        ("cooperative", c_bool),
        ("extern_shared", c_bool),
        ("outcome", c_void_p),
    )


class _TensorMap(ctypes.Structure):
    _fields_ = (
        ("start", c_void_p),
        ("rows", c_int64),
        ("columns", c_int64),
        ("item_bytes", c_int64),
        ("box_rows", c_int64),
        ("box_columns", c_int64),
        ("swizzle_bytes", c_int64),
        ("pitch_bytes", c_int64),
        ("batch", c_int64),
        ("unused", c_int64 * 7),
    )


def _encode_map(tensor_map: TensorMap, view: View) -> bytes:
    """Encodes a tensor map for the executor, and refuses what the driver would refuse."""
    if len(tensor_map.box) > 2:
        raise Unsupported("the CPU executor lacks boxes of more than two dimensions")
    item = ITEM_BYTES[view.buffer.dtype]
    (rows, columns), box = view.buffer.shape, tensor_map.box
    pitch = view.buffer.row_pitch * item
    if (
        view.address % 16
        or pitch % 16
        or box[1] * item % 16
        or not all(0 < size <= 256 for size in box)
    ):
        raise DeviceFault(f"{tensor_map}: rows must be multiples of 16 bytes, boxes at most 256")
    if 0 < tensor_map.swizzle_bytes < box[1] * item:
        raise DeviceFault(f"{tensor_map}: the box is wider than the swizzle")
    if tensor_map.swizzle_bytes > box[1] * item:
        raise Unsupported("the CPU executor lacks boxes that are narrower than their swizzle")
    return bytes(
        _TensorMap(
            start=view.address,
            rows=rows // (tensor_map.batch or 1),
            columns=columns,
            item_bytes=item,
            box_rows=box[0],
            box_columns=box[1],
            swizzle_bytes=tensor_map.swizzle_bytes,
            pitch_bytes=pitch,
            batch=tensor_map.batch,
        )
    )


def _region(view: View) -> _Region:
    buffer = view.buffer
    return _Region(
        start=view.address,
        bytes=buffer.nbytes,
        name=buffer.name.encode(),
        writable=not buffer.read_only,
        constant=buffer.may_be_read_early,
    )


def _copy(to: int, source: int, nbytes: int) -> None:
    ctypes.memmove(to, source, nbytes)


# Kernels bind to the first copy that a process has loaded, whichever store that came from.
_EXECUTORS: dict[str, Path] = {}


class Cpu(Context):
    """The CPU executor. Each launch draws its order of blocks and threads from `seed`."""

    def __init__(self, card: Card, store: Store, executor: str, seed: int) -> None:
        super().__init__(card, store, seed)
        self._streams = itertools.count(1)
        self._seeds = itertools.count(seed << 32)
        self._memory: dict[int, NDArray[np.uint8]] = {}
        self._libraries: dict[str, ctypes.CDLL] = {}
        path = store.build(executor, "so").resolve()
        self._executor = ctypes.CDLL(str(_EXECUTORS.setdefault(executor, path)), ctypes.RTLD_GLOBAL)

    def forget_all(self) -> None:
        super().forget_all()
        self._memory.clear()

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
        """A stream only selects memory here, since every call finishes before it returns."""
        return next(self._streams)

    def free(self, address: int) -> None:
        del self._memory[address]

    def fill(self, address: int, nbytes: int, byte: int) -> None:
        ctypes.memset(address, byte, nbytes)

    def upload(self, address: int, data: NDArray[np.uint8]) -> None:
        ctypes.memmove(address, data.ctypes.data, data.nbytes)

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
        if isinstance(step, ExternalCall):
            setting = {"stream": 0, "chained": chained, "kept": self.kept, "nvcc": str(nvcc()[0])}
            return step.bind(binding(views, **setting, on_card=False, copy=_copy))
        if not isinstance(step, Launch | HostCall | ToSymbol) or build is None:
            raise Unsupported("a library needs a GPU")
        library = self._library(build)
        if isinstance(step, ToSymbol):
            address, nbytes = (c_size_t * 2).in_dll(library, f"executor_symbol_{step.symbol}")
            require_room(step, view := views[step.buffer], nbytes)
            return partial(_copy, address, view.address, view.buffer.nbytes)
        if isinstance(step, HostCall):
            packed = host_arguments(step, views, _encode_map, 0, False)
            name, symbol = step.name, entry_name(step)
        else:
            packed = packed_arguments(step, views, _encode_map)
            name, symbol = step.kernel, f"executor_entry_{step.kernel}"
        if (entry := getattr(library, symbol, None)) is None:
            raise DeviceFault(f"the source has no kernel named {name}")
        block = with_table(packed)
        launch = _Launch(
            entry=ctypes.cast(entry, c_void_p),
            arguments=ctypes.addressof(block),
            argument_count=len(packed),
            regions=(_Region * len(views))(*map(_region, views.values())),
            region_count=len(views),
            parameters=ctypes.addressof(block),
            parameter_bytes=len(block),
            resident_blocks=self.card.multiprocessors,
            extern_shared=hasattr(library, "executor_uses_extern_shared"),
        )
        if isinstance(step, HostCall):
            return partial(self._run_launcher, step, library, launch, block)
        launch.grid, launch.block = three_dimensions(step.grid), three_dimensions(step.block)
        launch.shared_bytes, launch.cluster = step.shared_bytes, step.cluster
        launch.chained, launch.cooperative = chained and step.chainable, step.cooperative
        return partial(self._run, name, library, launch, block)

    def _library(self, build: str) -> ctypes.CDLL:
        if build not in self._libraries:
            if lack := read_json(self.store.build(build))["cpu_lacks"]:
                raise Unsupported(lack)
            try:
                library = ctypes.CDLL(str(self.store.build(build, "cpu.so").resolve()))
            except OSError as error:
                raise Unsupported(
                    f"the CPU executor has an {str(error).split(': ', 1)[-1]}"
                ) from None
            library.executor_touch_shared()
            self._libraries[build] = library
        return self._libraries[build]

    def _run_launcher(
        self, step: HostCall, library: ctypes.CDLL, launch: _Launch, block: object
    ) -> None:
        launch.outcome = ctypes.addressof(outcome := Outcome())
        self._run(step.name, library, launch, block)
        outcome.require_done(step)

    def _run(self, kernel: str, library: ctypes.CDLL, launch: _Launch, _keep_alive: object) -> None:
        launch.seed = next(self._seeds)
        reason = c_char_p()
        outcome = self._executor.executor_run(ctypes.byref(launch), ctypes.byref(reason))
        text = (reason.value or b"").decode()
        self.hazards.collect(self._executor, library)
        if outcome == _FAILED:
            raise DeviceFault(f"{kernel}: {self.hazards.before(text)}")
        if outcome == _UNSUPPORTED:
            raise Unsupported(f"the CPU executor lacks {text}")
