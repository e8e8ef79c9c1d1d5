"""Refuses arguments that a kernel would misread. Each error starts with the argument's name."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from ridgepoint.calls.arrays import Described
from ridgepoint.plan.buffers import Buffer, Role

Arrays = Mapping[str, Described]

ALIGNMENT = 16


def _place(device: int | str | None) -> str:
    return "the host" if device is None else f"GPU {device}" if isinstance(device, int) else device


def require_usable(name: str, array: Described, index: int | None, alignment: int) -> None:
    if array.device != index:
        found, wanted = _place(array.device), _place(index)
        raise ValueError(f"{name}: is on the device {found!r}, and the context's is {wanted!r}")
    if array.nbytes == 0:
        raise ValueError(f"{name}: has the shape {array.shape}, which is empty")
    if not array.is_contiguous:
        raise ValueError(f"{name}: its strides are not those of a contiguous row-major array")
    if array.address % alignment:
        raise ValueError(f"{name}: its address is not aligned to {alignment} bytes")


def one_of(name: str, value: Any, choices: Sequence[Any], what: str = "value") -> Any:
    if value not in choices:
        allowed = " or ".join(map(str, choices))
        raise ValueError(f"{name}: has the {what} {value}, which should be {allowed}")
    return value


def matrix(name: str, arrays: Arrays) -> tuple[int, int]:
    """Its last two sizes."""
    if len(shape := arrays[name].shape) < 2:
        raise ValueError(f"{name}: has the shape {shape}, which should have two sizes or more")
    return shape[-2], shape[-1]


def require_operands(arrays: Arrays, operands: Sequence[Buffer]) -> None:
    """An array may have more leading sizes than its operand, if their product is the same."""
    for operand in operands:
        name, array = operand.name, arrays[operand.name]
        one_of(name, array.dtype, [operand.dtype], "dtype")
        same_rows = len(operand.shape) == 1 or array.shape[-1:] == operand.shape[-1:]
        if math.prod(array.shape) != operand.count or not same_rows:
            raise ValueError(
                f"{name}: has the shape {array.shape}; the other arguments need {operand.shape}"
            )
        if max(operand.shape) >= 2**31:
            raise ValueError(f"{name}: its shape {operand.shape} has a size of 2³¹ or more")
        if array.packed and operand.role is not Role.CONSTANT:
            raise ValueError(f"{name}: only weights can be Packed")


def require_apart(arrays: Arrays, operands: Sequence[Buffer]) -> None:
    for result, other in itertools.permutations(operands, 2):
        a, b = arrays[result.name], arrays[other.name]
        if result.is_result and -a.nbytes < a.address - b.address < b.nbytes:
            raise ValueError(f"{result.name}: overlaps {other.name} in memory")
        if result.is_result and not a.is_writable:
            raise ValueError(f"{result.name}: is read-only")
