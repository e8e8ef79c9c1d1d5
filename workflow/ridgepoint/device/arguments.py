"""Lays out a kernel's arguments with ctypes."""

import ctypes
import struct
from collections.abc import Callable, Iterator
from functools import cache
from itertools import accumulate
from operator import attrgetter
from typing import Any, get_args, get_type_hints

import numpy as np

from ridgepoint.device.base import View, Views, named_type
from ridgepoint.spec.arguments import (
    Argument,
    Float64,
    Inferred,
    Int64,
    LauncherArgument,
    NoMap,
    Pointer,
    Scalar,
    Struct,
    TensorMap,
)
from ridgepoint.spec.launch import HostCall, Launch, round_up
from ridgepoint.spec.rows import VaryingSize

EncodeMap = Callable[[TensorMap, View], bytes]
Block = ctypes.Array[ctypes.c_char]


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


def _scalar(c_type: Any, value: float) -> Any:
    held = c_type(value)
    if isinstance(held.value, int) and held.value != value:  # ctypes would wrap it around.
        raise OverflowError(
            f"{value} does not fit in a kernel's {8 * ctypes.sizeof(c_type)}-bit argument"
        )
    return held


def _c_type(hint: Any) -> Any:
    """The ctypes class of a Struct's field."""
    kinds = get_args(hint) or (hint,)
    if hasattr(hint, "__metadata__"):
        kind, detail = kinds
        return _c_type(get_args(kind)[0]) * detail if isinstance(detail, int) else detail
    if Pointer in kinds:
        return ctypes.c_void_p
    if TensorMap in kinds or NoMap in kinds:
        return _TensorMap
    return {int: ctypes.c_int32, float: ctypes.c_float}.get(hint) or _packing(hint).layout


def _members(layout: Any) -> Iterator[tuple[str, Any, int]]:
    """The name, class and offset of each."""
    if issubclass(layout, ctypes.Array):
        offsets = range(0, ctypes.sizeof(layout), ctypes.sizeof(layout._type_))
        yield from ((f"_{i}", layout._type_, at) for i, at in enumerate(offsets))
    for name, c_type in getattr(layout, "_fields_", ()):
        if not name.startswith("padding "):
            yield name, c_type, getattr(layout, name).offset


def _leaves(layout: Any) -> Iterator[tuple[str, Any, int]]:
    """The same with nested structs opened, and dots in their members' names."""
    for name, c_type, at in _members(layout):
        if issubclass(c_type, ctypes.Structure) and c_type is not _TensorMap:
            yield from ((f"{name}.{n}", t, at + within) for n, t, within in _leaves(c_type))
        else:
            yield name, c_type, at


class _Packing:
    """Lays out one kind of Struct. All its numbers, however deeply nested, are written at once,
    since a call with a new shape waits for this."""

    def __init__(self, kind: type) -> None:
        hints = get_type_hints(kind, include_extras=True)
        self.layout = _layout(tuple((name, _c_type(hint)) for name, hint in hints.items()))
        self.members = [(attrgetter(name), c_type, at) for name, c_type, at in _leaves(self.layout)]
        # The pointers, arrays and tensor maps, which are written one by one after the numbers.
        self.places: list[tuple[Callable[[Any], Any], Any, int]] = []
        self._types: dict[str, Any] = {}
        codes = ""
        for name, c_type, at in _leaves(self.layout):
            if issubclass(c_type, ctypes.c_void_p | ctypes.Array | _TensorMap):
                self.places.append((attrgetter(name), c_type, at))
            else:
                self._types[name] = c_type
                codes += f"{at - struct.calcsize(codes)}x{c_type._type_}"
        self._format = struct.Struct(codes)
        getter = attrgetter(*self._types) if self._types else lambda _: ()
        self._numbers = (lambda each: (getter(each),)) if len(self._types) == 1 else getter

    def __call__(self, argument: Struct, views: Views, encode_map: EncodeMap) -> Any:
        data = memoryview(bytearray(ctypes.sizeof(self.layout)))
        try:
            self._format.pack_into(data, 0, *self._numbers(argument))
        except struct.error:
            for c_type, value in zip(self._types.values(), self._numbers(argument), strict=True):
                _scalar(c_type, value)  # This raises an error that names the value.
            raise
        for member_of, c_type, at in self.places:
            if isinstance(member := member_of(argument), Pointer):
                struct.pack_into("Q", data, at, views[member.buffer].address)
            elif isinstance(member, TensorMap | tuple):
                data[at : at + ctypes.sizeof(c_type)] = bytes(c_value(member, views, encode_map))
        return self.layout.from_buffer_copy(data)


_packing: Callable[[type], _Packing] = cache(_Packing)


def c_value(argument: Argument, views: Views, encode_map: EncodeMap) -> Any:
    """An argument as a ctypes object, with the addresses of `views` filled in."""
    match argument:
        case Struct():
            return _packing(type(argument))(argument, views, encode_map)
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
        case LauncherArgument():
            raise ValueError(f"{argument.value} can only be an argument of a launcher, by itself")
        case Inferred():
            raise ValueError("the compiler did not show this kernel's parameters: give `arguments`")
        case NoMap():
            return _TensorMap()
        case TensorMap():
            view = views[argument.buffer]
            stored = View(argument.matrix(view.buffer), view.address)
            return _TensorMap.from_buffer_copy(encode_map(argument, stored))
        case tuple():
            members = {f"_{i}": c_value(each, views, encode_map) for i, each in enumerate(argument)}
            layout: Any = tuple((name, type(value)) for name, value in members.items())
            return _layout(layout)(**members)


def places_in(argument: Argument, c_type: Any, at: int) -> Iterator[tuple[Any, Any, int]]:
    """Each pointer, tensor map and VaryingSize within an argument that lies `at` some address, with
    its own class and address."""
    if isinstance(argument, Pointer | TensorMap | VaryingSize):
        yield argument, c_type, at
    elif isinstance(argument, Struct):
        for member_of, member_type, within in _packing(type(argument)).members:
            if type(member := member_of(argument)) is not int:
                yield from places_in(member, member_type, at + within)
    elif isinstance(argument, tuple):
        for member, (_, member_type, within) in zip(argument, _members(c_type), strict=True):
            yield from places_in(member, member_type, at + within)


def packed_arguments(launch: Launch, views: Views, encode_map: EncodeMap) -> list[bytes]:
    return [bytes(c_value(argument, views, encode_map)) for argument in launch.arguments]


def host_arguments(
    call: HostCall, views: Views, encode_map: EncodeMap, stream: int, chained: bool
) -> list[bytes]:
    when_bound = {
        LauncherArgument.STREAM: Scalar(stream, "uint64"),
        LauncherArgument.CHAINED: Scalar(chained, "bool"),
    }
    arguments = (
        when_bound[each] if isinstance(each, LauncherArgument) else each for each in call.arguments
    )
    return [bytes(c_value(argument, views, encode_map)) for argument in arguments]


def with_table(arguments: list[bytes]) -> Block:
    """A block that starts with each argument's address and size, and holds the arguments."""
    block, addresses = lay_out(arguments, spare=16 * len(arguments))
    table = [n for at, data in zip(addresses, arguments, strict=True) for n in (at, len(data))]
    struct.pack_into(f"{len(table)}Q", block, 0, *table)
    return block


def lay_out(arguments: list[bytes], spare: int = 0) -> tuple[Block, list[int]]:
    """A block of host memory with the arguments after `spare` bytes, and their addresses."""
    *offsets, end = accumulate((round_up(len(data), 64) for data in arguments), initial=0)
    block = ctypes.create_string_buffer(spare + end + 64)
    first = round_up(ctypes.addressof(block) + spare, 64)
    for offset, data in zip(offsets, arguments, strict=True):
        ctypes.memmove(first + offset, data, len(data))
    return block, [first + offset for offset in offsets]
