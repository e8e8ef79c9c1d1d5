"""Refuses arguments that a kernel would misread. Each error starts with the argument's name."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ridgepoint.calls.arrays import Described
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.case import Value
from ridgepoint.spec.mistakes import unknown
from ridgepoint.spec.operation import Operation
from ridgepoint.spec.parameters import checked_value

DescribedArrays = Mapping[str, Described]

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


def matrix(name: str, arrays: DescribedArrays) -> tuple[int, int]:
    """The last two sizes of an array."""
    if len(shape := arrays[name].shape) < 2:
        raise ValueError(f"{name}: has the shape {shape}, which should have two sizes or more")
    return shape[-2], shape[-1]


def require_named(arrays: Collection[str], operands: Collection[str]) -> None:
    for name in arrays:
        if name not in operands:
            raise TypeError(f"{name}: {unknown('operand', name, operands)}")
    for name in operands:
        if name not in arrays:
            raise TypeError(f"{name}: is missing")


def require_operands(arrays: DescribedArrays, operands: Sequence[Buffer]) -> None:
    """An array may have more leading sizes than its operand, if their product is the same."""
    require_named(arrays, [operand.name for operand in operands])
    for operand in (operand.as_stored for operand in operands):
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


def require_apart(arrays: DescribedArrays, operands: Sequence[Buffer]) -> None:
    for result, other in itertools.permutations(operands, 2):
        a, b = arrays[result.name], arrays[other.name]
        if result.is_result and -a.nbytes < a.address - b.address < b.nbytes:
            raise ValueError(f"{result.name}: overlaps {other.name} in memory")
        if result.is_result and not a.is_writable:
            raise ValueError(f"{result.name}: is read-only")


def rows_and_width(name: str, arrays: DescribedArrays) -> tuple[int, int]:
    width = matrix(name, arrays)[1]
    return arrays[name].rows, width


def options_of(
    operation: Operation, arrays: DescribedArrays, dtypes: dict[str, str], **given: Any
) -> Any:
    """A call's checked options. `dtypes` maps each option that holds a type to the array that
    decides it."""
    options: dict[str, Value] = {
        option: one_of(name, arrays[name].dtype, operation.options[option].choices, "dtype")
        for option, name in dtypes.items()
    }
    for name, value in given.items():
        try:
            options[name] = checked_value(value, operation.options[name])
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    return options
