"""What a call needs to know of an array of PyTorch, CuPy or NumPy."""

import itertools
import math
import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from ridgepoint.device.base import numpy_type
from ridgepoint.spec.buffers import ITEM_BYTES, TYPE_NAMES

_OUR_NAMES = {theirs: ours for ours, theirs in TYPE_NAMES.items()}


class Typed:
    """Says that an array of whole numbers holds the bits of e4m3, e5m2 or bf16 values."""

    def __init__(self, array: Any, dtype: str) -> None:
        if dtype not in ("e4m3", "e5m2", "bf16"):
            raise ValueError(f"dtype: found {dtype!r}, which should be e4m3, e5m2 or bf16")
        self.array, self.dtype = array, dtype


class Packed:
    """Promises that these weights never change, so that a call may keep a rearranged copy."""

    _serials = itertools.count()

    def __init__(self, array: Any) -> None:
        self.array, self._serial = array, next(self._serials)


@dataclass(frozen=True)
class Described:
    """`device` is a card's index, None for the host, or the name of anything else."""

    address: int
    shape: tuple[int, ...]
    dtype: str
    nbytes: int
    is_contiguous: bool
    device: int | str | None
    is_writable: bool = True
    packed: Packed | None = None

    @property
    def rows(self) -> int:
        return math.prod(self.shape[:-1])


@dataclass(frozen=True)
class ArrayLibrary:
    """How to read the arrays of one library. `signature` changes whenever `describe` does, and
    is much faster."""

    signature: Callable[[Any], Hashable]
    describe: Callable[[Any], Described]
    current_stream: Callable[[int], int]
    empty: Callable[[Any, tuple[int, ...], str], Any]


def _name(dtype: Any) -> str:
    name = str(dtype).removeprefix("torch.")
    return _OUR_NAMES.get(name, name)


def _torch() -> ArrayLibrary:
    torch = sys.modules["torch"]

    def describe(a: Any) -> Described:
        device = {"cuda": a.device.index, "cpu": None}.get(a.device.type, str(a.device))
        nbytes = a.numel() * a.element_size()
        return Described(
            a.data_ptr(), tuple(a.shape), _name(a.dtype), nbytes, a.is_contiguous(), device
        )

    def slow_stream(index: int) -> int:
        return int(torch.cuda.current_stream(index).cuda_stream)

    return ArrayLibrary(
        lambda a: (a.data_ptr(), a.shape, a.dtype, a.is_contiguous()),
        describe,
        getattr(torch._C, "_cuda_getCurrentRawStream", slow_stream),
        lambda like, shape, dtype: like.new_empty(shape, dtype=getattr(torch, TYPE_NAMES[dtype])),
    )


def _cupy() -> ArrayLibrary:
    cupy = sys.modules["cupy"]

    def empty(like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        with like.device:
            if ITEM_BYTES[dtype] == 1:
                return Typed(cupy.empty(shape, "uint8"), dtype)
            return cupy.empty(shape, TYPE_NAMES[dtype])

    return ArrayLibrary(
        lambda a: (a.data.ptr, a.shape, a.dtype, a.strides),
        lambda a: Described(
            a.data.ptr, a.shape, _name(a.dtype), a.nbytes, a.flags.c_contiguous, a.device.id
        ),
        lambda index: int(cupy.cuda.get_current_stream(index).ptr),
        empty,
    )


def _describe_numpy(a: Any) -> Described:
    layout = (a.shape, _name(a.dtype), a.nbytes, a.flags.c_contiguous)
    return Described(a.ctypes.data, *layout, None, a.flags.writeable)


_NUMPY = ArrayLibrary(
    lambda a: (a.ctypes.data, a.shape, a.dtype, a.strides, a.flags.writeable),
    _describe_numpy,
    lambda index: 0,
    lambda like, shape, dtype: np.empty(shape, numpy_type(dtype)),
)


def _wrapping(mark: Callable[[Any], Hashable], change: Callable[..., Described]) -> ArrayLibrary:
    return ArrayLibrary(
        lambda a: (library_of(type(a.array)).signature(a.array), mark(a)),
        lambda a: change(library_of(type(a.array)).describe(a.array), a),
        lambda index: 0,
        lambda like, shape, dtype: None,
    )


def _retyped(found: Described, typed: Typed) -> Described:
    if found.nbytes != math.prod(found.shape) * ITEM_BYTES[typed.dtype]:
        raise TypeError(f"an array of {found.dtype} does not hold the bits of {typed.dtype}")
    return replace(found, dtype=typed.dtype)


def _library_of(kind: type) -> ArrayLibrary:
    if kind is Typed:
        return _wrapping(lambda typed: typed.dtype, _retyped)
    if kind is Packed:
        return _wrapping(lambda packed: packed._serial, lambda found, p: replace(found, packed=p))
    bases = {(base.__module__.partition(".")[0], base.__name__) for base in kind.__mro__}
    if ("torch", "Tensor") in bases:
        return _torch()
    if ("cupy", "ndarray") in bases:
        return _cupy()
    if ("numpy", "ndarray") in bases:
        return _NUMPY
    raise TypeError(f"found a {kind.__name__}, which should be a PyTorch, CuPy or NumPy array")


library_of: Callable[[type], ArrayLibrary] = cache(_library_of)


def unwrapped(array: Any) -> Any:
    while isinstance(array, Typed | Packed):
        array = array.array
    return array


def describe(name: str, array: Any) -> Described:
    try:
        return library_of(type(array)).describe(array)
    except TypeError as error:
        raise TypeError(f"{name}: {error}") from None
