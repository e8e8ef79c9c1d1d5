"""Refuses arguments that a kernel would misread. Each error starts with the argument's name."""

import itertools
import math
import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ridgepoint.runtime.arrays import Described
from ridgepoint.spec.buffers import ITEM_BITS, Buffer, Role
from ridgepoint.spec.mistakes import unknown

DescribedArrays = Mapping[str, Described]

ALIGNMENT = 16


def _place(device: int | str | None) -> str:
    return "the host" if device is None else f"GPU {device}" if isinstance(device, int) else device


def require_usable(name: str, array: Described, index: int | None) -> None:
    if array.device != index:
        found, wanted = _place(array.device), _place(index)
        raise ValueError(f"{name}: is on the device {found!r}, and the context's is {wanted!r}")
    if not array.is_empty:
        require_address(name, array.address, 1)


def require_address(name: str, address: int, alignment: int) -> None:
    if not address:
        raise ValueError(f"{name}: has no storage of its own. Pass a plain, dense array")
    if address % alignment:
        raise ValueError(f"{name}: its address is not aligned to {alignment} bytes")


def require_layout(name: str, array: Described, may_have_pitch: bool = False) -> None:
    if array.is_empty:
        raise ValueError(f"{name}: has the shape {array.shape}, which is empty")
    if may_have_pitch and not 0 < (array.pitch or 0) < 2**31:
        raise ValueError(f"{name}: its strides are not those of contiguous, evenly spaced rows")
    if not may_have_pitch and not array.is_contiguous:
        raise ValueError(f"{name}: its strides are not those of a contiguous row-major array")


def one_of(name: str, value: Any, choices: Sequence[Any], what: str = "value") -> Any:
    if value not in choices:
        allowed = " or ".join(map(str, choices))
        raise ValueError(f"{name}: has the {what} {value}, which should be {allowed}")
    return value


def matrix(name: str, arrays: DescribedArrays) -> tuple[int, int]:
    """The last two sizes of an array."""
    if len(shape := arrays[name].shape) < 2:
        raise ValueError(f"{name}: has the shape {shape}, which should have two sizes or more")
    return shape[-2], shape[-1]


def with_optional(arrays: dict[str, Any], **optional: Any) -> dict[str, Any]:
    """Adds those that the caller gave."""
    for name, array in optional.items():
        if array is not None:
            arrays[name] = array
    return arrays


def require_named(arrays: Collection[str], operands: Collection[str]) -> None:
    for name in arrays:
        if name not in operands:
            raise TypeError(f"{name}: {unknown('operand', name, operands)}")
    for name in operands:
        if name not in arrays:
            raise TypeError(f"{name}: is missing")


def require_same_leading(shapes: Mapping[str, Sequence[int]]) -> None:
    """Each must be another with some neighbouring sizes multiplied out: 2x3x4 goes with 6x4 and
    with 24, but not with 4x6."""
    ends = {n: {1, *itertools.accumulate(shape, operator.mul)} for n, shape in shapes.items()}
    for (first, a), (name, b) in itertools.combinations(ends.items(), 2):
        if not (a <= b or b <= a):
            raise ValueError(
                f"{name}: its leading sizes {tuple(shapes[name])} disagree with the "
                f"{tuple(shapes[first])} of {first}"
            )


def require_operands(arrays: DescribedArrays, operands: Sequence[Buffer]) -> None:
    """An array may have more leading sizes than its operand, if their product is the same."""
    require_named(arrays, [operand.name for operand in operands])
    by_rows: dict[int, dict[str, tuple[int, ...]]] = {}
    for operand in (operand.as_stored for operand in operands):
        name, array = operand.name, arrays[operand.name]
        one_of(name, array.dtype, [operand.dtype], "dtype")
        is_vector = len(operand.shape) == 1
        same_rows = is_vector or array.shape[-1:] == operand.shape[-1:]
        if math.prod(array.shape) != operand.count or not same_rows:
            raise ValueError(
                f"{name}: has the shape {array.shape}; the other arguments need {operand.shape}"
            )
        if max(operand.shape) >= 2**31:
            raise ValueError(f"{name}: its shape {operand.shape} has a size of 2³¹ or more")
        if array.packed and operand.role is not Role.CONSTANT:
            raise ValueError(f"{name}: only weights can be Packed")
        if operand.is_result and not array.is_writable:
            raise ValueError(f"{name}: is read-only")
        leading = array.shape if is_vector else array.shape[:-1]
        if len(operand.shape) > 2:
            require_same_leading({"its declaration": operand.shape[:-1], name: leading})
        elif operand.role is not Role.CONSTANT and len(leading) > 1:
            by_rows.setdefault(operand.shape[0], {})[name] = leading
    for shapes in by_rows.values():
        require_same_leading(shapes)


def overlap(a: Buffer, b: Buffer, apart: int) -> bool:
    """Whether two buffers share memory, where the second starts so many bytes after the first.
    Slices of one matrix's columns do not, although their rows alternate."""
    if not -b.nbytes < apart < a.nbytes:
        return False
    (width, pitch), (other_width, other_pitch) = (
        [count * ITEM_BITS[each.dtype] // 8 for count in (each.shape[-1], each.row_pitch)]
        for each in (a, b)
    )
    return pitch != other_pitch or not width <= apart % pitch <= pitch - other_width


def rows_and_width(name: str, arrays: DescribedArrays) -> tuple[int, int]:
    width = matrix(name, arrays)[1]
    return arrays[name].rows, width
