"""Calls any operation, the user's too, with its arrays and options by name."""

import os
from functools import cache, partial
from typing import Any

from ridgepoint.catalog.loading import find_operation, load_operation
from ridgepoint.device.context import Context
from ridgepoint.runtime.caller import as_built_in_errors, caller_of
from ridgepoint.runtime.checking import DescribedArrays, require_named
from ridgepoint.runtime.signature import OPT_INS, Resolved, Resolver, Resolving, Signature
from ridgepoint.spec.case import Params


def _resolve(name: str, resolver: Resolver, arrays: DescribedArrays, keywords: Params) -> Resolved:
    """Reads each dimension that is not given off an array whose declared shape names it."""
    operation = load_operation(name)
    declared = operation.operands if isinstance(operation.operands, dict) else {}
    if declared:
        require_named(arrays, declared)
    sizes: dict[str, Any] = {**operation.default_sizes}
    for operand, array in declared.items():
        dimensions = [text.strip() for text in array.shape.split(",")]
        if len(dimensions) == len(arrays[operand].shape):
            sizes |= zip(dimensions, arrays[operand].shape, strict=True)
    sizes |= keywords
    for dimension in operation.dimensions:
        if not isinstance(sizes.get(dimension), int) or sizes[dimension] < 1:
            raise TypeError(
                f"{dimension}: the arrays do not show it, so give it as a positive integer"
            )
    open_types = operation.options.keys() - keywords.keys()
    signature = Signature(
        name,
        lambda *_: [sizes[dimension] for dimension in operation.dimensions],
        {array.dtype: operand for operand, array in declared.items() if array.dtype in open_types},
        has_range=lambda case: False,
    )
    return signature(resolver, arrays, keywords)


@cache
def _found(given: str, working_folder: str) -> tuple[Resolving, set[str]]:
    """How to resolve a call of the operation, and the keywords that are no arrays."""
    try:
        with as_built_in_errors():
            operation = load_operation(name := find_operation(given))
    except ValueError as error:
        raise ValueError(f"operation: {error}") from None
    return partial(_resolve, name), {*operation.dimensions, *operation.options, *OPT_INS}


def run(context: Context, operation: str | os.PathLike[str], /, **arguments: Any) -> None:
    """Runs the best kernel of an operation, which is named as in a config.

    The keywords are its operands, any of its options and dimensions, and the opt-ins `chained`,
    `atomic` and `fast_accumulation`.
    """
    resolving, numbers = _found(os.fspath(operation), os.getcwd())  # noqa: PTH109 (Path is slow.)
    keywords = {name: arguments.pop(name) for name in sorted(numbers.intersection(arguments))}
    if not arguments:
        raise TypeError(f"{operation} takes its arrays as keywords, and none is given")
    caller_of(context).call(resolving, dict(sorted(arguments.items())), keywords)
