"""Weights that lie in several arrays: the Python side of stack.cuh."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from ridgepoint.errors import require
from ridgepoint.spec.arguments import Struct
from ridgepoint.spec.buffers import Buffer
from ridgepoint.spec.case import Arrays, Case, Params
from ridgepoint.spec.parameters import Parameter

from .epilogue import is_gated, weight_rows

OPTIONS = {
    "matrices": Parameter(1, (1, 2, 3), macro="RIDGEPOINT_MATRICES"),
    "later_rows": Parameter(0, minimum=0),
}
SUFFIXES = ("", "_2", "_3")  # Each matrix's operands have one of these after their names.


class Stack(Struct):
    first_rows: int
    later_rows: int


def rows(case: Case) -> tuple[int, ...]:
    """The number of weight rows in each matrix."""
    total, count = weight_rows(case), int(case.options["matrices"])
    if count == 1:
        return (total,)
    later = int(case.options["later_rows"]) or total // count
    first = total - (count - 1) * later
    require(min(first, later) > 0, f"needs more than {total} weight rows for {count} matrices")
    if is_gated(case.options) and (count, first) != (2, later):
        raise ValueError("swiglu takes one matrix, or two of the same size")
    return first, *[later] * (count - 1)


def argument(case: Case) -> Stack:
    each = rows(case)
    return Stack(first_rows=each[0], later_rows=each[-1])


def operands(case: Case, matrix_operands: Callable[[int], Iterable[Buffer]]) -> list[Buffer]:
    """`matrix_operands` gives the operands of a matrix with so many rows."""
    return [
        replace(operand, name=operand.name + suffix)
        for count, suffix in zip(rows(case), SUFFIXES, strict=False)
        for operand in matrix_operands(count)
    ]


def as_one(
    case: Case, inputs: Arrays, matrix_operands: Callable[[Arrays], np.ndarray]
) -> np.ndarray:
    """Joins the rows that `matrix_operands` makes from each matrix's operands."""
    parts = [
        matrix_operands({name.removesuffix(s): a for name, a in inputs.items() if name.endswith(s)})
        for s in SUFFIXES[: len(rows(case))]
    ]
    if is_gated(case.options):
        return np.stack(parts, 1).reshape(-1, *parts[0].shape[1:])
    return np.concatenate(parts)


def with_one_bias(case: Case, inputs: Arrays) -> Arrays:
    if not case.options["has_bias"]:
        return inputs
    return {**inputs, "bias": as_one(case, inputs, lambda matrix: matrix["bias"])}


def require_one_matrix(options: Params) -> None:
    require(options["matrices"] == 1, "takes one matrix of weights")
