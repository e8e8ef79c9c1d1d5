"""Lays out a kernel's arguments with ctypes."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any, cast, get_type_hints

import numpy as np
from numpy.typing import NDArray

from ridgepoint.device.base import View, Views
from ridgepoint.spec.arguments import Argument, Float64, Int64, Pointer, Struct, TensorMap
from ridgepoint.spec.launch import Launch, round_up

EncodeMap = Callable[[TensorMap, View], bytes]


class _TensorMap(ctypes.Structure):
    _fields_ = (("opaque", ctypes.c_uint64 * 16),)
    alignment = 64


def _alignment(c_type: Any) -> int:
    return max(ctypes.alignment(c_type), getattr(c_type, "alignment", 1))


@cache
def _layout(members: tuple[tuple[str, Any], ...]) -> Any:
    """The ctypes class of a struct. Before Python 3.13 ctypes cannot align a member to 64 bytes, as
    a tensor map needs, so such a member and the end of its struct are padded here."""
    fields: list[tuple[str, Any]] = []
    alignment = max((_alignment(c_type) for _, c_type in members), default=1)

    def made() -> Any:
        return type("Layout", (ctypes.Structure,), {"_fields_": fields, "alignment": alignment})

    def pad_to(multiple: int) -> None:
        if multiple == _TensorMap.alignment and fields:
            last = getattr(made(), fields[-1][0])
            fields.append(
                (f"padding {len(fields)}", ctypes.c_char * (-(last.offset + last.size) % multiple))
            )

    for name, c_type in members:
        pad_to(_alignment(c_type))
        fields.append((name, c_type))
    pad_to(alignment)
    return made()


@cache
def _scalar_types(struct: Any) -> dict[str, Any]:
    """The ctypes classes of the fields that hold numbers."""
    hints = get_type_hints(struct, include_extras=True)
    plain = {int: ctypes.c_int32, float: ctypes.c_float}
    return {
        name: getattr(hint, "__metadata__", [plain.get(hint)])[0] for name, hint in hints.items()
    }


def _scalar(c_type: Any, value: float) -> Any:
    held = c_type(value)
    if isinstance(held.value, int) and held.value != value:  # ctypes would wrap it around.
        raise OverflowError(
            f"{value} does not fit in a kernel's {8 * ctypes.sizeof(c_type)}-bit argument"
        )
    return held


def c_value(argument: Argument, views: Views, encode_map: EncodeMap) -> Any:
    """An argument as a ctypes object, with the addresses of `views` filled in."""
    match argument:
        case None:
            return ctypes.c_uint64(0)
        case int():
            return _scalar(ctypes.c_int32, argument)
        case float():
            return ctypes.c_float(argument)
        case Int64(value):
            return _scalar(ctypes.c_int64, value)
        case Float64(value):
            return ctypes.c_double(value)
        case Pointer(name):
            return ctypes.c_uint64(views[name].address)
        case TensorMap():
            view = views[argument.buffer]
            return _TensorMap.from_buffer_copy(
                encode_map(argument, View(view.buffer.as_stored, view.address))
            )
        case Struct():
            types = _scalar_types(cast(Any, type(argument)))
            members = {
                name: _scalar(types[name], value)
                if types[name]
                else c_value(value, views, encode_map)
                for name, value in vars(argument).items()
            }
        case tuple():
            members = {f"_{i}": c_value(each, views, encode_map) for i, each in enumerate(argument)}
    layout: Any = tuple((name, type(value)) for name, value in members.items())
    return _layout(layout)(**members)


def packed_arguments(launch: Launch, views: Views, encode_map: EncodeMap) -> list[bytes]:
    return [bytes(c_value(argument, views, encode_map)) for argument in launch.arguments]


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
