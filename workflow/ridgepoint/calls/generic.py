"""Calls any operation, the user's too, with its arrays and options by name."""

import os
from collections.abc import Mapping
from typing import Any

from ridgepoint.calls.caller import Caller, ResolvedCall, as_built_in_errors, caller_of
from ridgepoint.calls.checking import DescribedArrays, options_of, require_named
from ridgepoint.catalog.loading import find_operation, load_operation
from ridgepoint.device.context import Context
from ridgepoint.spec.operation import Operation

OPT_INS = ("chained", "atomic", "fast_accumulation")


def _shape(operation: Operation, arrays: DescribedArrays, given: Mapping[str, Any]) -> list[int]:
    """Reads each dimension that is not given off an array whose declared shape names it."""
    sizes = {**operation.default_sizes}
    for name, array in operation.operands.items() if isinstance(operation.operands, dict) else ():
        declared = [text.strip() for text in array.shape.split(",")]
        if len(declared) == len(arrays[name].shape):
            sizes = sizes | dict(zip(declared, arrays[name].shape, strict=True))
    sizes |= given
    for name in operation.dimensions:
        if not isinstance(sizes.get(name), int) or sizes[name] < 1:
            raise TypeError(f"{name}: the arrays do not show it, so give it as a positive integer")
    return [sizes[name] for name in operation.dimensions]


def _resolve(
    caller: Caller, arrays: DescribedArrays, operation_name: str, settings: tuple[Any, ...]
) -> ResolvedCall:
    operation, given = _load(operation_name), dict(settings)
    allowed = {name: given.pop(name) for name in OPT_INS if name in given}
    dtypes = {}
    for name, array in operation.operands.items() if isinstance(operation.operands, dict) else ():
        if array.dtype in operation.options and array.dtype not in given:
            dtypes[array.dtype] = name
    options = {name: value for name, value in given.items() if name in operation.options}
    shape = _shape(operation, arrays, given)
    case = operation.case(*shape, **options_of(operation, arrays, dtypes, **options))
    return caller.resolve(operation, case, arrays, **allowed)


def _load(name: str) -> Operation:
    try:
        with as_built_in_errors():
            return load_operation(find_operation(name))
    except ValueError as error:
        raise ValueError(f"operation: {error}") from None


def run(context: Context, operation: str | os.PathLike[str], /, **arguments: Any) -> None:
    """Runs the best kernel of an operation, which is named as in a config.

    The keywords are its operands, any of its options and dimensions, and the opt-ins `chained`,
    `atomic` and `fast_accumulation`.
    """
    name = os.fspath(operation)
    found = _load(name)
    numbers = {*found.dimensions, *found.options, *OPT_INS}
    arrays = {key: value for key, value in arguments.items() if key not in numbers}
    if not arrays:
        raise TypeError(f"{found.name} takes its arrays as keywords, and none is given")
    if isinstance(found.operands, dict):
        require_named(arrays, found.operands)
    settings = tuple(sorted((key, value) for key, value in arguments.items() if key in numbers))
    caller_of(context).call(_resolve, dict(sorted(arrays.items())), name, settings)
