"""A kernel launch on a card, with its arguments laid out."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import accumulate
from operator import mul
from typing import Any

from ridgepoint.device.arguments import c_value, lay_out, places_in
from ridgepoint.device.base import View, Views
from ridgepoint.device.driver import checked, cuda
from ridgepoint.spec.arguments import Pointer, TensorMap
from ridgepoint.spec.buffers import ITEM_BYTES, Buffer
from ridgepoint.spec.launch import Launch, three_dimensions
from ridgepoint.spec.rows import sizes_at, varies

_U32, _U64 = cache(cuda.cuuint32_t), cuda.cuuint64_t


def _map_encoder(tensor_map: TensorMap, buffer: Buffer) -> Callable[[int, tuple[int, ...]], Any]:
    """A function that encodes the map for an address, and for the buffer's and the box's sizes."""
    item, batch = ITEM_BYTES[buffer.dtype], tensor_map.batch
    swizzle = f"{tensor_map.swizzle_bytes}B" if tensor_map.swizzle_bytes else "NONE"
    promotion = f"L2_{tensor_map.l2_promotion_bytes}B" if tensor_map.l2_promotion_bytes else "NONE"
    dtype = getattr(cuda.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * item}")
    settings = (
        [_U32(1)] * (len(tensor_map.sizes) or (3 if batch else 2)),
        cuda.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(cuda.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
        getattr(cuda.CUtensorMapL2promotion, f"CU_TENSOR_MAP_L2_PROMOTION_{promotion}"),
        cuda.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )

    def encode(address: int, sizes: tuple[int, ...]) -> Any:
        rows, columns, *box = sizes
        shape = tensor_map.sizes or ((batch, rows // batch, columns) if batch else (rows, columns))
        box, pitch = [1, *box] if batch else box, (buffer.pitch or columns) * item
        strides = accumulate(shape[-2:0:-1], mul, initial=pitch)
        sizes_and_strides = (list(map(_U64, shape[::-1])), list(map(_U64, strides)))
        given = (dtype, _U32(len(shape)), address, *sizes_and_strides, list(map(_U32, box[::-1])))
        return checked(cuda.cuTensorMapEncodeTiled(*given, *settings))

    return encode


def encode_map(tensor_map: TensorMap, view: View) -> bytes:
    encode = _map_encoder(tensor_map, view.buffer)
    encoded = encode(view.address, (*view.buffer.shape, *tensor_map.box))
    return ctypes.string_at(encoded.getPtr(), 128)


@cache
def _attributes(is_early: bool, cluster_blocks: int, is_cooperative: bool) -> list[Any]:
    names = cuda.CUlaunchAttributeID
    early, cluster = cuda.CUlaunchAttribute(), cuda.CUlaunchAttribute()
    early.id = names.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    early.value.programmaticStreamSerializationAllowed = 1
    cluster.id, size = names.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, cluster.value.clusterDim
    size.x, size.y, size.z = three_dimensions((cluster_blocks,))
    together = cuda.CUlaunchAttribute()
    together.id, together.value.cooperative = names.CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 1
    wanted = (
        (early, is_early),
        (cluster, cluster_blocks > 1),
        (together, is_cooperative),
    )
    return [attribute for attribute, is_wanted in wanted if is_wanted]


def launch_config(launch: Launch, stream: int, chained: bool) -> Any:
    config = cuda.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = three_dimensions(launch.grid)
    config.blockDimX, config.blockDimY, config.blockDimZ = three_dimensions(launch.block)
    config.sharedMemBytes, config.hStream = launch.shared_bytes, cuda.CUstream(stream)
    attributes = _attributes(chained and launch.chainable, launch.cluster, launch.cooperative)
    config.attrs, config.numAttrs = attributes, len(attributes)
    return config


class BoundLaunch:
    """The driver copies a launch's arguments, so they can be changed as soon as it is enqueued."""

    def __init__(
        self, function: Any, launch: Launch, views: Views, stream: int, chained: bool
    ) -> None:
        self.launch, self.config = launch, launch_config(launch, stream, chained)
        values = [c_value(argument, views, encode_map) for argument in launch.arguments]
        self.types, self.sizes = list(map(type, values)), list(map(ctypes.sizeof, values))
        self._block, self.starts = lay_out(list(map(bytes, values)), spare=8 * len(values))
        struct.pack_into(f"{len(values)}Q", self._block, 0, *self.starts)
        table = ctypes.addressof(self._block) if values else 0
        self.enqueue = partial(cuda.cuLaunchKernelEx, self.config, function, table, 0)

    def __call__(self) -> None:
        checked(self.enqueue())


class MovableLaunches:
    """Patches bound launches in place. It works as a MovableCall does, and is every call's hot
    path."""

    def __init__(self, launches: Sequence[Any], views: Views) -> None:
        self._launches: Sequence[BoundLaunch] = launches
        self._addresses = [view.address for view in views.values()]
        self._stream: int | None = None
        self._rows = 0
        self._grids = [each for each in launches if varies(each.launch.grid)]
        self._numbers: list[tuple[Any, Callable[[int], int]]] = []
        # For each map that M changes: its buffer, encoder and sizes, and where its copies lie.
        self._sized_maps: dict[Any, tuple[int, Any, tuple[int, ...], list[int]]] = {}
        uses: dict[int, tuple[list[Any], list[Any]]] = {}  # Each buffer's pointers and maps.
        indices = {name: index for index, name in enumerate(views)}
        for each in launches:
            arguments = zip(each.launch.arguments, each.types, each.starts, strict=True)
            for use, c_type, at in (place for given in arguments for place in places_in(*given)):
                if not isinstance(use, Pointer | TensorMap):
                    self._numbers.append((c_type.from_address(at), use.at))
                    continue
                pointers, maps = uses.setdefault(index := indices[use.buffer], ([], []))
                if isinstance(use, Pointer):
                    pointers.append(ctypes.c_uint64.from_address(at))
                    continue
                maps.append(cuda.CUtensorMap(_ptr=at))
                buffer = use.matrix(views[use.buffer].buffer)
                if varies(sizes := (*buffer.shape, *use.box)):
                    first = (index, _map_encoder(use, buffer), sizes, list[int]())
                    self._sized_maps.setdefault((use, id(each)), first)[-1].append(at)
        self._uses = [(index, *use) for index, use in uses.items()]

    def _resize(self, rows: int) -> None:
        self._rows = -1  # If this fails half way, the next call starts again.
        for number, size_at in self._numbers:
            number.value = size_at(rows)
        for each in self._grids:
            config, grid = each.config, three_dimensions(sizes_at(each.launch.grid, rows))
            config.gridDimX, config.gridDimY, config.gridDimZ = grid
        for index, encode, sizes, places in self._sized_maps.values():
            encoded = encode(self._addresses[index], sizes_at(sizes, rows))
            for at in places:
                ctypes.memmove(at, encoded.getPtr(), 128)
        self._rows = rows

    def move(self, addresses: Sequence[int], stream: int | None, rows: int = 0) -> None:
        before = self._addresses
        for index, pointers, maps in self._uses:
            if (address := addresses[index]) != before[index]:
                for pointer in pointers:
                    pointer.value = address
                for tensor_map in maps:
                    if (answer := cuda.cuTensorMapReplaceAddress(tensor_map, address))[0]:
                        before[index] = -1
                        checked(answer)
                before[index] = address
        if rows != self._rows:
            self._resize(rows)
        if stream is not None and stream != self._stream:
            for each in self._launches:
                each.config.hStream = cuda.CUstream(stream)
            self._stream = stream

    def __call__(self) -> None:
        for each in self._launches:
            if (answer := each.enqueue())[0]:
                checked(answer)
