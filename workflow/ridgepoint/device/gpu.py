"""Runs launches on a GPU.

PyCUDA owns the context, the memory and the stream. It has no launch attributes, tensor maps or
graphs, so every launch goes through cuda-bindings on that same context.
"""

import atexit
import ctypes
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pycuda.driver as pycuda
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
from ridgepoint.device.driver import checked, cuda
from ridgepoint.device.graph import TimedGraph
from ridgepoint.device.sensors import Sensors
from ridgepoint.plan.buffers import ITEM_BYTES
from ridgepoint.plan.card import Card
from ridgepoint.plan.launch import (
    Foreign,
    Launch,
    Matmul,
    Memset,
    Step,
    TensorMap,
    require,
    three_dimensions,
)
from ridgepoint.plan.store import Store

if TYPE_CHECKING:
    from ridgepoint.device.cublaslt import CublasLt

_FUNCTION = cuda.CUfunction_attribute


def _encode_map(tensor_map: TensorMap, view: View) -> bytes:
    item = ITEM_BYTES[view.buffer.dtype]
    rows, columns = view.buffer.shape
    swizzle = f"{tensor_map.swizzle_bytes}B" if tensor_map.swizzle_bytes else "NONE"
    promotion = f"L2_{tensor_map.l2_promotion_bytes}B" if tensor_map.l2_promotion_bytes else "NONE"
    encoded = checked(
        cuda.cuTensorMapEncodeTiled(
            getattr(cuda.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * item}"),
            2,
            view.address,
            [cuda.cuuint64_t(columns), cuda.cuuint64_t(rows)],
            [cuda.cuuint64_t(columns * item)],
            [cuda.cuuint32_t(size) for size in reversed(tensor_map.box)],
            [cuda.cuuint32_t(1), cuda.cuuint32_t(1)],
            cuda.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(cuda.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
            getattr(cuda.CUtensorMapL2promotion, f"CU_TENSOR_MAP_L2_PROMOTION_{promotion}"),
            cuda.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    )
    return ctypes.string_at(encoded.getPtr(), 128)


def _attributes(launch: Launch, chained: bool) -> list[Any]:
    names = cuda.CUlaunchAttributeID
    early, cluster = cuda.CUlaunchAttribute(), cuda.CUlaunchAttribute()
    early.id = names.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    early.value.programmaticStreamSerializationAllowed = 1
    cluster.id, size = names.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, cluster.value.clusterDim
    size.x, size.y, size.z = three_dimensions((launch.cluster,))
    return [early] * (chained and launch.chainable) + [cluster] * (launch.cluster > 1)


class Gpu:
    """All work goes to one stream, but for a step that asks to run beside the next."""

    def __init__(self, card: Card, store: Store, index: int) -> None:
        self.card = card
        self._store = store
        pycuda.init()
        device = pycuda.Device(index)
        self.sensors = Sensors(device.pci_bus_id())
        context = device.retain_primary_context()
        context.push()
        atexit.register(context.pop)
        self._stream, self._side_stream = pycuda.Stream(), pycuda.Stream()
        self.stream = cuda.CUstream(self._stream.handle)
        self._memory: dict[int, Any] = {}
        self._modules: dict[str, Any] = {}
        self._functions: dict[tuple[str, str], tuple[Any, int, int, list[int]]] = {}

    @cached_property
    def cublaslt(self) -> "CublasLt":
        from ridgepoint.device.cublaslt import CublasLt  # Slow, and many jobs never need it.

        return CublasLt()

    def allocate(self, nbytes: int) -> int:
        try:
            memory = pycuda.mem_alloc(nbytes)
        except pycuda.MemoryError:
            raise OutOfMemory(nbytes) from None
        self._memory[int(memory)] = memory
        return int(memory)

    def free(self, address: int) -> None:
        self._memory.pop(address).free()

    def fill(self, address: int, nbytes: int, byte: int) -> None:
        checked(cuda.cuMemsetD8Async(address, byte, nbytes, self.stream))

    def _copy(self, to: int, source: int, nbytes: int) -> None:
        checked(cuda.cuMemcpyDtoDAsync(to, source, nbytes, self.stream))

    def download(self, address: int, nbytes: int) -> NDArray[np.uint8]:
        self.synchronize()
        array = np.empty(nbytes, np.uint8)
        pycuda.memcpy_dtoh(array, address)
        return array

    def synchronize(self) -> None:
        """Waits for all streams, since a user's function may have started work on any."""
        checked(cuda.cuCtxSynchronize())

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
        return TimedGraph(self.stream, untimed, timed, overlap)

    def side_by_side(self, beside: Call, main: Call) -> Call:
        forked, joined = (pycuda.Event(pycuda.event_flags.DISABLE_TIMING) for _ in range(2))

        def both() -> None:
            forked.record(self._stream)
            self._side_stream.wait_for_event(forked)
            beside()
            main()
            joined.record(self._side_stream)
            self._stream.wait_for_event(joined)

        return both

    def bind(self, step: Step, build: str | None, views: Views, chained: bool) -> Call:
        if isinstance(step, Memset):
            view = views[step.buffer]
            return partial(self.fill, view.address, view.buffer.nbytes, 0)
        if isinstance(step, Matmul):
            stream = self._side_stream if step.beside else self._stream
            return self.cublaslt.bind(step, views, stream.handle)
        if isinstance(step, Foreign):
            library = build and str(self._store.build(build, "so").resolve())
            told = {"stream": self._stream.handle, "chained": chained, "library": library}
            return step.bind(binding(views, **told, on_card=True, copy=self._copy))
        assert build is not None
        return self._bind_launch(step, build, views, chained)

    def _function(self, build: str, kernel: str) -> tuple[Any, int, int, list[int]]:
        """The kernel, its limits on threads and dynamic shared memory, its parameters' sizes."""
        if build not in self._modules:
            cubin = self._store.build(build, "cubin").read_bytes()
            self._modules[build] = checked(cuda.cuModuleLoadData(cubin))
        if (build, kernel) not in self._functions:
            code, function = cuda.cuModuleGetFunction(self._modules[build], kernel.encode())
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
        packed = [pack(argument, views, _encode_map)[0] for argument in launch.arguments]
        if (given := [len(data) for data in packed]) != sizes:
            raise DeviceFault(f"{launch.kernel}: takes arguments of {sizes} bytes, not {given}")
        block, addresses = lay_out(packed, spare=8 * len(packed))
        block[: 8 * len(packed)].view(np.uint64)[:] = addresses

        config = cuda.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = three_dimensions(launch.grid)
        config.blockDimX, config.blockDimY, config.blockDimZ = three_dimensions(launch.block)
        config.sharedMemBytes = launch.shared_bytes
        config.hStream = self.stream
        attributes = _attributes(launch, chained)
        config.attrs, config.numAttrs = attributes, len(attributes)

        def call() -> None:
            checked(cuda.cuLaunchKernelEx(config, function, block.ctypes.data if packed else 0, 0))

        return call
