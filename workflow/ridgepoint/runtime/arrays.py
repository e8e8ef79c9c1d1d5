"""What a call needs to know of an array of PyTorch, CuPy or NumPy."""

import itertools
import math
import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from ridgepoint.device.base import numpy_type
from ridgepoint.spec.buffers import ITEM_BYTES, TYPE_NAMES

_OUR_NAMES = {theirs: ours for ours, theirs in TYPE_NAMES.items()}
DEFAULT_STREAM, PER_THREAD_STREAM = (0, 1), 2  # The handles that the driver gives a meaning.
Form = tuple[Any, ...]  # An array's shape, its strides, and all else but its address and values.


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
        self.array, self.serial = array, next(self._serials)
        self.copies: dict[Hashable, Any] = {}
        self.is_settled = False  # Whether all that wrote the weights is known to have ended.

    @staticmethod
    def within(array: Any) -> "Packed":
        return array if isinstance(array, Packed) else Packed.within(array.array)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a promise of its own, whose rearranged weights live as long as it does."""
        return Packed, (self.array,)


@dataclass(frozen=True)
class Described:
    """`strides` count elements, and are None where any would do. `device` is a card's index, None
    for the host, or the name of anything else. With `states_pitch`, a call is told the pitch even
    of contiguous rows."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[float, ...] | None
    dtype: str
    item_bytes: int
    device: int | str | None
    is_writable: bool = True
    packed: Packed | None = None
    states_pitch: bool = False
    stride_unit: int = 1  # The stride of one element, as its library counts.

    @property
    def rows(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def columns(self) -> int:
        return self.shape[-1] if self.shape else 1

    @property
    def is_empty(self) -> bool:
        return 0 in self.shape

    @cached_property
    def pitch(self) -> int | None:
        """The elements from one row to the next, if each row is contiguous, and they are evenly
        spaced without overlapping."""
        if self.strides is None or self.strides == (self.columns, 1):
            return self.columns
        if self.columns > 1 and self.strides[-1] != 1:
            return None
        if len(self.shape) < 2:
            return self.columns
        pairs = zip(self.shape[:-1], self.strides[:-1], strict=True)
        leading = [(size, stride) for size, stride in pairs if size > 1]
        pitch = leading[-1][1] if leading else self.columns
        is_even = all(a == size * b for (_, a), (size, b) in itertools.pairwise(leading))
        return int(pitch) if is_even and self.columns <= pitch == int(pitch) else None

    @property
    def is_contiguous(self) -> bool:
        return self.pitch == self.columns

    @property
    def nbytes(self) -> int:
        """The bytes from the array's first element to its last."""
        return ((self.rows - 1) * (self.pitch or 0) + self.columns) * self.item_bytes

    @property
    def transposed(self) -> "Described":
        return replace(self, shape=self.shape[::-1], strides=self.strides and self.strides[::-1])


@dataclass(frozen=True)
class ArrayLibrary:
    """How to work with the arrays of one library.

    `read` gives an array's address and its Form, and is much faster than `describe`. `allocate`
    gives an array of so many bytes, for use on a stream, with its address. `written` tells the
    library that an array's values have changed.
    """

    read: Callable[[Any], tuple[int, Form]]
    describe: Callable[[Any], Described]
    current_stream: Callable[[Any, int], int] = lambda array, index: 0
    empty: Callable[[Any, tuple[int, ...], str], Any] = lambda like, shape, dtype: None
    allocate: Callable[[Any, int, int | None], tuple[Any, int]] = lambda *_: (None, 0)
    allocating_on: Callable[[Any, int | None], AbstractContextManager[Any]] = lambda like, stream: (
        nullcontext()
    )
    written: Callable[[Any], None] = lambda array: None
    is_in_a_graphs_pool: Callable[[int], bool] = lambda address: False


@cache
def _name(dtype: Any) -> str:
    name = str(dtype).removeprefix("torch.")
    return _OUR_NAMES.get(name, name)


def _torch() -> ArrayLibrary:
    torch = sys.modules["torch"]

    def describe(a: Any) -> Described:
        try:
            address, strides = a.data_ptr(), a.stride()
        except RuntimeError:
            address, strides = 0, (0,) * a.dim()
        device = {"cuda": a.device.index, "cpu": None}.get(a.device.type, str(a.device))
        return Described(address, tuple(a.shape), strides, _name(a.dtype), a.element_size(), device)

    def allocating_on(like: Any, stream: int | None) -> Any:
        if stream is None or not like.is_cuda:
            return nullcontext()
        if stream in DEFAULT_STREAM:
            return torch.cuda.stream(torch.cuda.default_stream(like.device))
        return torch.cuda.stream(torch.cuda.ExternalStream(stream, like.device))

    def allocate(like: Any, nbytes: int, stream: int | None) -> tuple[Any, int]:
        if stream is not None:
            with allocating_on(like, stream):
                return allocate(like, nbytes, None)
        array = like.new_empty(nbytes, dtype=torch.uint8)
        return array, array.data_ptr()

    def is_in_a_graphs_pool(address: int) -> bool:
        """It is not where something other than PyTorch is capturing."""
        return torch.cuda.get_allocator_backend() != "native" or any(
            0 <= address - each["address"] < each["total_size"] and any(each["segment_pool_id"])
            for each in torch.cuda.memory_snapshot()
        )

    return ArrayLibrary(
        lambda a: (a.data_ptr(), (a.shape, a.stride(), a.dtype, a.get_device())),
        describe,
        lambda array, index: torch._C._cuda_getCurrentRawStream(index),
        lambda like, shape, dtype: like.new_empty(shape, dtype=getattr(torch, TYPE_NAMES[dtype])),
        allocate,
        allocating_on,
        torch.autograd.graph.increment_version,
        is_in_a_graphs_pool,
    )


def _describe_numpy_like(
    a: Any, address: int, device: int | None, is_writable: bool = True
) -> Described:
    item = a.dtype.itemsize
    strides = tuple(stride / item for stride in a.strides)
    return Described(
        address, a.shape, strides, _name(a.dtype), item, device, is_writable, stride_unit=item
    )


def _cupy() -> ArrayLibrary:
    cupy = sys.modules["cupy"]

    def empty(like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        if ITEM_BYTES[dtype] == 1:
            return Typed(cupy.empty(shape, "uint8"), dtype)
        return cupy.empty(shape, TYPE_NAMES[dtype])

    @contextmanager
    def allocating_on(like: Any, stream: int | None) -> Iterator[None]:
        with like.device, nullcontext() if stream is None else cupy.cuda.ExternalStream(stream):
            yield

    def allocate(like: Any, nbytes: int, stream: int | None) -> tuple[Any, int]:
        with allocating_on(like, stream):
            array = cupy.empty((nbytes,), "uint8")
        return array, array.data.ptr

    return ArrayLibrary(
        lambda a: (a.data.ptr, (a.shape, a.strides, a.dtype, a.data.device_id)),
        lambda a: _describe_numpy_like(a, a.data.ptr, a.data.device_id),
        lambda array, index: int(cupy.cuda.get_current_stream(index).ptr),
        empty,
        allocate,
        allocating_on,
    )


_NUMPY = ArrayLibrary(
    lambda a: (a.ctypes.data, (a.shape, a.strides, a.dtype, a.flags.writeable)),
    lambda a: _describe_numpy_like(a, a.ctypes.data, None, a.flags.writeable),
    empty=lambda like, shape, dtype: np.empty(shape, numpy_type(dtype)),
    allocate=lambda like, nbytes, stream: (array := np.empty(nbytes, np.uint8), array.ctypes.data),
)


def _wrapping(mark: Callable[[Any], str], change: Callable[..., Described]) -> ArrayLibrary:
    def read(wrapper: Any) -> tuple[int, Form]:
        address, form = LIBRARIES[type(wrapper.array)].read(wrapper.array)
        return address, (*form, mark(wrapper))

    return ArrayLibrary(
        read,
        lambda a: change(LIBRARIES[type(a.array)].describe(a.array), a),
        lambda a, index: LIBRARIES[type(a.array)].current_stream(a.array, index),
        written=lambda a: LIBRARIES[type(a.array)].written(a.array),
    )


def _retyped(found: Described, typed: Typed) -> Described:
    if found.item_bytes != ITEM_BYTES[typed.dtype]:
        raise TypeError(f"an array of {found.dtype} does not hold the bits of {typed.dtype}")
    return replace(found, dtype=typed.dtype)


def _library_of(kind: type) -> ArrayLibrary:
    if kind is Typed:
        return _wrapping(lambda typed: typed.dtype, _retyped)
    if kind is Packed:
        return _wrapping(lambda _: "packed", lambda found, p: replace(found, packed=p))
    bases = {(base.__module__.partition(".")[0], base.__name__) for base in kind.__mro__}
    if ("torch", "Tensor") in bases:
        return _torch()
    if ("cupy", "ndarray") in bases:
        return _cupy()
    if ("numpy", "ndarray") in bases:
        return _NUMPY
    raise TypeError(f"found a {kind.__name__}, which should be a PyTorch, CuPy or NumPy array")


class _Libraries(dict[type, ArrayLibrary]):
    def __missing__(self, kind: type) -> ArrayLibrary:
        return self.setdefault(kind, _library_of(kind))


LIBRARIES = _Libraries()  # By the class of an array.


def unwrapped(array: Any) -> Any:
    while isinstance(array, Typed | Packed):
        array = array.array
    return array


def describe(name: str, array: Any) -> Described:
    try:
        return LIBRARIES[type(array)].describe(array)
    except TypeError as error:
        raise TypeError(f"{name}: {error}") from None
