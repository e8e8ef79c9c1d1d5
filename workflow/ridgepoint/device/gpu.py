"""Runs launches on a GPU.

PyCUDA owns the context, the memory and the stream. It has no launch attributes, tensor maps or
graphs, so every launch goes through cuda-bindings on that same context.
"""

import atexit
import ctypes
import math
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pycuda.driver as pycuda
from numpy.typing import NDArray

from ridgepoint.device.arguments import host_arguments, with_table
from ridgepoint.device.base import (
    Call,
    DeviceFault,
    OutOfMemory,
    Views,
    binding,
    require_room,
)
from ridgepoint.device.context import Context
from ridgepoint.device.driver import checked, cuda
from ridgepoint.device.gpu_launch import BoundLaunch, encode_map, launch_config
from ridgepoint.device.graph import THREADS_STREAM, TimedGraph, destruction_of, on_threads_stream
from ridgepoint.device.launcher import Outcome, entry_name
from ridgepoint.device.sensors import Sensors
from ridgepoint.errors import require
from ridgepoint.spec.arguments import LauncherArgument
from ridgepoint.spec.card import Card
from ridgepoint.spec.launch import (
    ExternalCall,
    GemmEx,
    HostCall,
    Launch,
    Matmul,
    Memset,
    Program,
    Step,
    ToSymbol,
    matmuls,
    round_up,
)
from ridgepoint.store.layout import Store

if TYPE_CHECKING:
    from ridgepoint.device.cublas import Cublas
    from ridgepoint.device.cublaslt import CublasLt

_FUNCTION = cuda.CUfunction_attribute


def _fill(address: int, nbytes: int, byte: int, stream: int) -> None:
    checked(cuda.cuMemsetD8Async(address, byte, nbytes, stream))


def _copy(to: int, source: int, nbytes: int, stream: int) -> None:
    checked(cuda.cuMemcpyDtoDAsync(to, source, nbytes, stream))


def _synchronize() -> None:
    checked(cuda.cuCtxSynchronize())


@cache
def _primary_context(index: int) -> Any:
    """Kept for the life of the process, since PyCUDA leaves a context current as it releases it."""
    return pycuda.Device(index).retain_primary_context()


def _release(
    context: Any, memory: dict[int, Any], modules: dict[str, Any], streams: list[Any]
) -> None:
    """Frees what a guest has made. PyCUDA can in any thread where its context is current."""
    context.push()
    try:
        cuda.cuCtxSynchronize()  # An earlier fault is the caller's to meet, so nothing is checked.
        while modules:
            cuda.cuModuleUnload(modules.popitem()[1])
        memory.clear()
        streams.clear()
    finally:
        context.pop()


class Gpu(Context):
    """A GPU. While no stream is chosen, work goes to a default stream that this object creates.

    A `guest` lives in a user's process, and leaves the thread's current CUDA context alone. Use it
    only through `enqueue`, or within `preparing`.
    """

    index: int

    def __init__(
        self, card: Card, store: Store, index: int, seed: int = 0, guest: bool = False
    ) -> None:
        super().__init__(card, store, seed)
        self.index = index
        pycuda.init()
        self._device = pycuda.Device(index)
        self._context = _primary_context(index)
        self._context_handle = self._context.handle
        if not guest:
            self._context.push()
            atexit.register(self._context.pop)
        with self._current():
            self._streams = [pycuda.Stream(), pycuda.Stream()]
        self._default_stream, self._side_stream = (stream.handle for stream in self._streams)
        self._memory: dict[int, Any] = {}
        self._modules: dict[str, Any] = {}
        self._functions: dict[tuple[str, str], tuple[Any, int, int, list[int]]] = {}
        self._graphs: list[TimedGraph] = []
        if guest:
            owned = (self._context, self._memory, self._modules, self._streams)
            weakref.finalize(self, _release, *owned).atexit = False

    @cached_property
    def sensors(self) -> Sensors:
        return Sensors(self._device.pci_bus_id())

    @cached_property
    def cublaslt(self) -> "CublasLt":
        from ridgepoint.device.cublaslt import CublasLt  # Slow, and many jobs never need it.

        return CublasLt()

    @cached_property
    def cublas(self) -> "Cublas":
        from ridgepoint.device.cublas import Cublas

        return Cublas()

    @property
    def queue(self) -> int:
        """The stream that work goes to now."""
        return self._default_stream if self.stream is None else self.stream

    @contextmanager
    def _current(self) -> Iterator[None]:
        self._context.push()
        try:
            yield
        finally:
            self._context.pop()

    def enqueue(self, call: Callable[..., None], *arguments: Any) -> None:
        if int(cuda.cuCtxGetCurrent()[1]) == self._context_handle:
            call(*arguments)
        else:
            with self._current():
                call(*arguments)

    @contextmanager
    def preparing(self) -> Iterator[None]:
        relaxed = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        with self._current():
            before = checked(cuda.cuThreadExchangeStreamCaptureMode(relaxed))
            try:
                yield
            finally:
                checked(cuda.cuThreadExchangeStreamCaptureMode(before))

    def capture_of(self, stream: int) -> int | None:
        if not checked(cuda.cuStreamIsCapturing(stream)):
            return None
        return int(checked(cuda.cuStreamGetCaptureInfo(stream))[1])

    def watch_graph(self, stream: int) -> Callable[[], bool]:
        return destruction_of(checked(cuda.cuStreamGetCaptureInfo(stream))[2])

    def new_stream(self) -> int:
        with self.preparing():
            self._streams.append(pycuda.Stream(int(cuda.CUstream_flags.CU_STREAM_NON_BLOCKING)))
        return int(self._streams[-1].handle)

    @cached_property
    def _zeroing_stream(self) -> int:
        """A stream that is never part of a capture."""
        return self.new_stream()

    def allocate(self, nbytes: int) -> int:
        try:
            memory = pycuda.mem_alloc(nbytes)
        except pycuda.MemoryError:
            raise OutOfMemory(nbytes) from None
        self._memory[int(memory)] = memory
        return int(memory)

    def allocate_zeros(self, nbytes: int) -> int:
        address = self.allocate(nbytes)
        _fill(address, nbytes, 0, self._zeroing_stream)
        checked(cuda.cuStreamSynchronize(self._zeroing_stream))
        return address

    def free(self, address: int) -> None:
        self._memory.pop(address).free()

    def fill(self, address: int, nbytes: int, byte: int) -> None:
        _fill(address, nbytes, byte, self.queue)

    def _copy(self, to: int, source: int, nbytes: int) -> None:
        _copy(to, source, nbytes, self.queue)

    def upload(self, address: int, data: NDArray[np.uint8]) -> None:
        self.synchronize()
        pycuda.memcpy_htod(address, data)
        self.synchronize()  # The copy is on the default stream, and may still be under way.

    def download(self, address: int, nbytes: int) -> NDArray[np.uint8]:
        self.synchronize()
        array = np.empty(nbytes, np.uint8)
        pycuda.memcpy_dtoh(array, address)
        return array

    def synchronize(self) -> None:
        """Waits for all streams, since a user's function may have started work on any."""
        self.enqueue(_synchronize)

    @contextmanager
    def profiled(self, is_on: bool) -> Iterator[None]:
        self.synchronize()
        if is_on:
            checked(cuda.cuProfilerStart())
        yield
        self.synchronize()
        if is_on:
            checked(cuda.cuProfilerStop())

    def timed_graph(
        self, untimed: Sequence[Call], timed: Sequence[Call], overlap: bool
    ) -> TimedGraph:
        self._graphs.append(TimedGraph(cuda.CUstream(self.queue), untimed, timed, overlap))
        return self._graphs[-1]

    def forget_all(self) -> None:
        """Unloading a module also resets its `__device__` variables. New handles make cuBLAS
        forget what it has tuned."""
        super().forget_all()
        self.synchronize()
        while self._graphs:
            self._graphs.pop().close()
        for library in ("cublas", "cublaslt"):
            vars(self).pop(library, None)
        self._functions.clear()
        while self._modules:
            checked(cuda.cuModuleUnload(self._modules.popitem()[1]))
        for address in list(self._memory):
            self.free(address)
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()

    @cached_property
    def _events(self) -> list[Any]:
        """Events that make one stream wait for another. A wait refers to the latest record, so all
        calls can share them."""
        untimed = int(cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        return [checked(cuda.cuEventCreate(untimed)) for _ in range(2)]

    def side_by_side(self, beside: Call, main: Call) -> Call:
        (forked, joined), stream, side = self._events, self.queue, self._side_stream

        def both() -> None:
            checked(cuda.cuEventRecord(forked, stream))
            checked(cuda.cuStreamWaitEvent(side, forked, 0))
            beside()
            main()
            checked(cuda.cuEventRecord(joined, side))
            checked(cuda.cuStreamWaitEvent(stream, joined, 0))

        return both

    def bind(self, step: Step, build: str | None, views: Views, chained: bool) -> Call:
        if isinstance(step, Memset):
            view = views[step.buffer]
            return partial(_fill, view.address, view.buffer.nbytes, 0, self.queue)
        if isinstance(step, Matmul):
            return self.cublaslt.bind(step, views, self._side_stream if step.beside else self.queue)
        if isinstance(step, GemmEx):
            return self.cublas.bind(step, views, self.queue)
        if isinstance(step, ExternalCall):
            setting = {"stream": self.queue, "chained": chained, "kept": self.kept}
            if step.default_stream:
                setting |= {"stream": THREADS_STREAM, "in_order": self._on_threads_stream}
            return step.bind(binding(views, **setting, on_card=True, copy=self._copy))
        assert build is not None
        if isinstance(step, HostCall):
            return self._bind_launcher(step, build, views, chained)
        if isinstance(step, ToSymbol):
            module, view = self._module(build), views[step.buffer]
            address, nbytes = checked(cuda.cuModuleGetGlobal(module, step.symbol.encode()))
            require_room(step, view, nbytes)
            return partial(_copy, int(address), view.address, view.buffer.nbytes, self.queue)
        return self._bind_launch(step, build, views, chained)

    def _bind_launcher(self, step: HostCall, build: str, views: Views, chained: bool) -> Call:
        entry = ctypes.CDLL(str(self.store.build(build, "so").resolve()))[entry_name(step)]
        # One that asks for `chained` knows about streams, and needs that of the kernel before it.
        is_moved = not any(each is LauncherArgument.CHAINED for each in step.arguments)
        stream = THREADS_STREAM if is_moved else self.queue
        block = with_table(host_arguments(step, views, encode_map, stream, chained))
        outcome = Outcome()

        def call() -> None:
            entry(block, ctypes.byref(outcome))
            outcome.require_done(step)

        return partial(self._on_threads_stream, call) if is_moved else call

    def _on_threads_stream(self, call: Call) -> None:
        on_threads_stream(call, self.queue, self._events[0])

    def require_support(self, program: Program, views: Views) -> None:
        for step in matmuls(program):
            if not step.algorithm:
                self.cublaslt.offered(step, views)

    def _resident_blocks(self, launch: Launch, build: str) -> int:
        """How many blocks of a kernel fit on one multiprocessor."""
        function, threads = self._function(build, launch.kernel)[0], math.prod(launch.block)
        blocks: int = checked(
            cuda.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, threads, launch.shared_bytes)
        )
        return blocks

    def occupancy(self, launch: Launch, build: str) -> float:
        most: int = self._device.max_threads_per_multiprocessor
        return self._resident_blocks(launch, build) * round_up(math.prod(launch.block), 32) / most

    def resident_clusters(self, launch: Launch, build: str) -> int:
        function, config = (
            self._function(build, launch.kernel)[0],
            launch_config(launch, self.queue, False),
        )
        return int(checked(cuda.cuOccupancyMaxActiveClusters(function, config)))

    def _module(self, build: str) -> Any:
        if build not in self._modules:
            cubin = self.store.build(build, "cubin").read_bytes()
            self._modules[build] = checked(cuda.cuModuleLoadData(cubin))
        return self._modules[build]

    def _function(self, build: str, kernel: str) -> tuple[Any, int, int, list[int]]:
        """The kernel's handle, its limits on threads and dynamic shared memory, and the sizes of
        its parameters."""
        if (build, kernel) not in self._functions:
            code, function = cuda.cuModuleGetFunction(self._module(build), kernel.encode())
            if code == cuda.CUresult.CUDA_ERROR_NOT_FOUND:
                raise DeviceFault(f"the source has no kernel named {kernel}")
            checked((code,))
            threads, static = (
                checked(cuda.cuFuncGetAttribute(attribute, function))
                for attribute in (
                    _FUNCTION.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
                    _FUNCTION.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
                )
            )
            shared = self.card.shared_bytes_per_block - static
            limit = _FUNCTION.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            checked(cuda.cuFuncSetAttribute(function, limit, shared))
            sizes: list[int] = []
            while not (info := cuda.cuFuncGetParamInfo(function, len(sizes)))[0]:
                sizes.append(info[2])
            self._functions[build, kernel] = function, threads, shared, sizes
        return self._functions[build, kernel]

    def _bind_launch(self, launch: Launch, build: str, views: Views, chained: bool) -> Call:
        function, threads, shared, sizes = self._function(build, launch.kernel)
        require(math.prod(launch.block) <= threads, f"can have at most {threads} threads a block")
        require(
            launch.shared_bytes <= shared,
            f"can have at most {shared} bytes of dynamic shared memory",
        )
        if launch.cooperative:
            most = self._resident_blocks(launch, build) * self.card.multiprocessors
            require(math.prod(launch.grid) <= most, f"can have at most {most} blocks at once")
        bound = BoundLaunch(function, launch, views, self.queue, chained)
        if bound.sizes != sizes:
            raise DeviceFault(
                f"{launch.kernel}: takes arguments of {sizes} bytes, not {bound.sizes}"
            )
        return bound
