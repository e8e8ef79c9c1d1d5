"""Lays out a kernel's arguments with ctypes."""

import ctypes
from collections.abc import Callable, Iterator
from functools import cache
from operator import attrgetter
from typing import Any, cast, get_type_hints

import numpy as np
from numpy.typing import NDArray

from ridgepoint.device.base import View, Views, named_type
from ridgepoint.spec.arguments import (
    Argument,
    Float64,
    Int64,
    NoMap,
    Pointer,
    Scalar,
    Struct,
    TensorMap,
    Told,
)
from ridgepoint.spec.launch import HostCall, Launch, round_up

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


@cache
def _struct_layout(struct: Any, others: tuple[Any, ...]) -> Any:
    """`others` are the ctypes classes of the fields that hold no number."""
    rest = iter(others)
    return _layout(tuple((name, t or next(rest)) for name, t in _scalar_types(struct).items()))


@cache
def _fields_of(struct: Any) -> tuple[list[str], Callable[[Any], Any]]:
    """The fields that hold no number, and a function that reads all the others."""
    types = _scalar_types(struct)
    numbers = [name for name in types if types[name]]
    others = [name for name in types if not types[name]]
    return others, attrgetter(*numbers) if numbers else lambda _: ()


def _struct(argument: Struct, views: Views, encode_map: EncodeMap) -> Any:
    kind, values = cast(Any, type(argument)), vars(argument).copy()
    others, numbers_of = _fields_of(kind)
    for name in others:
        values[name] = c_value(values[name], views, encode_map)
    types: Any = tuple([type(values[name]) for name in others])
    made = _struct_layout(kind, types)(**values)
    if numbers_of(made) != numbers_of(argument):
        for name, c_type in _scalar_types(kind).items():
            if c_type:
                _scalar(c_type, values[name])  # It raises, unless a float was rounded.
    return made


def c_value(argument: Argument, views: Views, encode_map: EncodeMap) -> Any:
    """An argument as a ctypes object, with the addresses of `views` filled in."""
    match argument:
        case Struct():
            return _struct(argument, views, encode_map)
        case Pointer():
            return ctypes.c_uint64(views[argument.buffer].address)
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
        case Scalar(value, dtype):
            data = np.array(value, named_type(dtype)).tobytes()
            return (ctypes.c_char * len(data)).from_buffer_copy(data)
        case Told():
            raise ValueError(f"{argument.value} can only be an argument of a launcher, by itself")
        case NoMap():
            return _TensorMap()
        case TensorMap():
            view = views[argument.buffer]
            return _TensorMap.from_buffer_copy(
                encode_map(argument, View(view.buffer.as_stored, view.address))
            )
        case tuple():
            members = {f"_{i}": c_value(each, views, encode_map) for i, each in enumerate(argument)}
            layout: Any = tuple((name, type(value)) for name, value in members.items())
            return _layout(layout)(**members)


def places_in(
    argument: Argument, c_type: Any, at: int
) -> Iterator[tuple[Pointer | TensorMap, int]]:
    """Each pointer and tensor map within an argument that lies `at` some address, with its own."""
    if isinstance(argument, Pointer | TensorMap):
        yield argument, at
    elif isinstance(argument, Struct | tuple):
        members = argument if isinstance(argument, tuple) else vars(argument).values()
        fields = (field for field in c_type._fields_ if not field[0].startswith("padding "))
        for member, (name, its_type) in zip(members, fields, strict=True):
            if not isinstance(member, int):
                yield from places_in(member, its_type, at + getattr(c_type, name).offset)


def packed_arguments(launch: Launch, views: Views, encode_map: EncodeMap) -> list[bytes]:
    return [bytes(c_value(argument, views, encode_map)) for argument in launch.arguments]


def host_arguments(
    call: HostCall, views: Views, encode_map: EncodeMap, stream: int, chained: bool
) -> list[bytes]:
    told = {Told.STREAM: Scalar(stream, "uint64"), Told.CHAINED: Scalar(chained, "bool")}
    arguments = (told[each] if isinstance(each, Told) else each for each in call.arguments)
    return [bytes(c_value(argument, views, encode_map)) for argument in arguments]


def with_table(arguments: list[bytes]) -> NDArray[np.uint8]:
    """A block that starts with each argument's address and size, and holds the arguments."""
    block, addresses = lay_out(arguments, spare=16 * len(arguments))
    table = [n for at, data in zip(addresses, arguments, strict=True) for n in (at, len(data))]
    block[: 8 * len(table)].view(np.uint64)[:] = table
    return block


def lay_out(arguments: list[bytes], spare: int = 0) -> tuple[NDArray[np.uint8], list[int]]:
    """A block of host memory with the arguments after `spare` bytes, and their addresses."""
    block = np.zeros(spare + sum(round_up(len(data), 64) for data in arguments) + 64, np.uint8)
    start, addresses = block.ctypes.data, []
    offset = round_up(start + spare, 64) - start
    for data in arguments:
        block.data[offset : offset + len(data)] = data
        addresses.append(start + offset)
        offset += round_up(len(data), 64)
    return block, addresses
