"""A kernel launch on a card, with its arguments laid out."""

import ctypes
import struct
from collections.abc import Mapping
from functools import cache, cached_property
from typing import Any

from ridgepoint.device.arguments import c_value, lay_out, places_in
from ridgepoint.device.base import View, Views
from ridgepoint.device.driver import checked, cuda
from ridgepoint.spec.arguments import Pointer, TensorMap
from ridgepoint.spec.buffers import ITEM_BYTES
from ridgepoint.spec.launch import Launch, three_dimensions


def encode_map(tensor_map: TensorMap, view: View) -> bytes:
    item, batch = ITEM_BYTES[view.buffer.dtype], tensor_map.batch
    (rows, columns), pitch = view.buffer.shape, view.buffer.row_pitch * item
    sizes, strides, box = [columns, rows], [pitch], [*reversed(tensor_map.box)]
    if batch:
        sizes, box = [columns, rows // batch, batch], [*box, 1]
        strides.append(rows // batch * pitch)
    swizzle = f"{tensor_map.swizzle_bytes}B" if tensor_map.swizzle_bytes else "NONE"
    promotion = f"L2_{tensor_map.l2_promotion_bytes}B" if tensor_map.l2_promotion_bytes else "NONE"
    encoded = checked(
        cuda.cuTensorMapEncodeTiled(
            getattr(cuda.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * item}"),
            len(sizes),
            view.address,
            [cuda.cuuint64_t(size) for size in sizes],
            [cuda.cuuint64_t(stride) for stride in strides],
            [cuda.cuuint32_t(size) for size in box],
            [cuda.cuuint32_t(1) for _ in sizes],
            cuda.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(cuda.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
            getattr(cuda.CUtensorMapL2promotion, f"CU_TENSOR_MAP_L2_PROMOTION_{promotion}"),
            cuda.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    )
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
        self._function, self._arguments = function, launch.arguments
        self._config = launch_config(launch, stream, chained)
        values = [c_value(argument, views, encode_map) for argument in launch.arguments]
        self._types, self.sizes = list(map(type, values)), list(map(ctypes.sizeof, values))
        self._block, self._starts = lay_out(list(map(bytes, values)), spare=8 * len(values))
        struct.pack_into(f"{len(values)}Q", self._block, 0, *self._starts)
        self._table = ctypes.addressof(self._block) if values else 0
        self._addresses = {name: view.address for name, view in views.items()}

    def __call__(self) -> None:
        checked(cuda.cuLaunchKernelEx(self._config, self._function, self._table, 0))

    @cached_property
    def _uses(self) -> dict[str, tuple[list[Any], list[Any]]]:
        """For each buffer, its pointers and its tensor maps among the arguments."""
        uses: dict[str, tuple[list[Any], list[Any]]] = {}
        for each in zip(self._arguments, self._types, self._starts, strict=True):
            for use, at in places_in(*each):
                pointers, maps = uses.setdefault(use.buffer, ([], []))
                if isinstance(use, Pointer):
                    pointers.append(ctypes.c_uint64.from_address(at))
                else:
                    maps.append(cuda.CUtensorMap(_ptr=at))
        return uses

    def move(self, addresses: Mapping[str, int]) -> None:
        for name, (pointers, maps) in self._uses.items():
            if name in addresses and (address := addresses[name]) != self._addresses[name]:
                for pointer in pointers:
                    pointer.value = address
                for tensor_map in maps:
                    checked(cuda.cuTensorMapReplaceAddress(tensor_map, address))
                self._addresses[name] = address
