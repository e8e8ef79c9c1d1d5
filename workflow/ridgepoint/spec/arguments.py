"""The arguments of a kernel, as plain data. device/arguments.py turns them into bytes.

A Python `int` is a C `int`, a `float` a C `float`, None a null pointer, and a tuple an unnamed
struct or an array. Pointers and tensor maps name buffers, whose addresses are filled in later.
"""

import ctypes
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum
from typing import Annotated, Any, dataclass_transform

from ridgepoint.spec.buffers import ITEM_BYTES, Buffer

# Types for the fields of a Struct, beside `int` and `float`. An array is a tuple that is
# annotated with its length.
I64 = Annotated[int, ctypes.c_int64]
U32 = Annotated[int, ctypes.c_uint32]
U64 = Annotated[int, ctypes.c_uint64]
F64 = Annotated[float, ctypes.c_double]


@dataclass(frozen=True)
class Pointer:
    buffer: str


@dataclass(frozen=True)
class Int64:
    value: int


@dataclass(frozen=True)
class Float64:
    value: float


@dataclass(frozen=True)
class Scalar:
    """A number of any type. `dtype` is its name in NumPy or ml_dtypes."""

    value: float
    dtype: str


class LauncherArgument(Enum):
    """An argument of a host launcher whose value is known only when the call is bound."""

    STREAM = "stream"
    CHAINED = "chained"


@dataclass(frozen=True)
class Inferred:
    """The only argument of a kernel or launcher that declares none. Once it is compiled, its
    parameters' types say where these go. `optional_sizes` are passed if it has parameters left."""

    arrays: tuple[str, ...]
    read_only: frozenset[str]
    sizes: tuple[tuple[str, int], ...]
    optional_sizes: tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class TensorMap:
    """A TMA descriptor for a two-dimensional buffer, which is read in boxes of (rows, columns).

    With a `batch`, it has a third dimension: so many matrices, which lie below one another. With
    `columns`, the matrix is all of the buffer's bytes in rows of that length, whatever its shape.
    With `sizes`, it is a dense array of up to five dimensions instead, and `box` has as many.
    """

    buffer: str
    box: tuple[int, ...]
    swizzle_bytes: int = 128
    l2_promotion_bytes: int = 128
    batch: int = 0
    columns: int = 0
    sizes: tuple[int, ...] = ()

    def matrix(self, buffer: Buffer) -> Buffer:
        if self.sizes:
            stored = buffer.as_stored
            if math.prod(self.sizes) != stored.count or stored.pitch:
                raise ValueError(f"{self.buffer} is no dense array of the sizes {self.sizes}")
            return replace(stored, shape=(math.prod(self.sizes[:-1]), self.sizes[-1]))
        if not self.columns:
            return buffer.as_stored
        rows = buffer.nbytes // ITEM_BYTES[buffer.dtype] // self.columns
        return replace(buffer, shape=(rows, self.columns), pitch=0)


@dataclass(frozen=True)
class NoMap:
    """Fills the place of a tensor map that the kernel does not use."""


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Struct:
    """The base of a C struct's mirror. Declare the fields in the C order, and fill them by name."""

    def __init_subclass__(cls) -> None:
        # Only the type checker holds it frozen: at run time, that is slow to make.
        dataclass(unsafe_hash=True, kw_only=True)(cls)


Argument = (
    int
    | float
    | Int64
    | Float64
    | Scalar
    | LauncherArgument
    | Inferred
    | Pointer
    | TensorMap
    | NoMap
    | Struct
    | tuple["Argument", ...]
    | None
)


def mapped(argument: Any, change: Callable[[Any], Any]) -> Any:
    """The argument with `change` applied to all that is neither a struct nor a tuple."""
    if isinstance(argument, Struct):
        return type(argument)(**{n: mapped(each, change) for n, each in vars(argument).items()})
    if isinstance(argument, tuple):
        return tuple(mapped(each, change) for each in argument)
    return change(argument)


def buffers_named(argument: Argument) -> set[str]:
    """The names of the buffers that an argument points to."""
    if isinstance(argument, Struct):
        argument = tuple(vars(argument).values())
    if isinstance(argument, tuple):
        return set().union(*map(buffers_named, argument))
    if isinstance(argument, Inferred):
        return set(argument.arrays)
    return {argument.buffer} if isinstance(argument, Pointer | TensorMap) else set()
