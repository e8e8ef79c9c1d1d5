"""The Python side of problem.cuh."""

from ridgepoint.spec.arguments import Pointer, Struct
from ridgepoint.spec.case import Case

from ..common import scales

RUN = 8  # The elements of a Run in run.cuh.


def group_shape(case: Case) -> tuple[int, int]:
    """The rows and columns that share a scale."""
    (m, k), scaling, operand = case.shape.values(), case.options["scaling"], case.options["operand"]
    if scaling == "block":
        return scales.SCALE_BLOCK if operand == "w" else 1, scales.SCALE_BLOCK
    return (1, k) if scaling == "row" or (scaling, operand) == ("channel", "w") else (m, k)


def is_transposed(case: Case) -> bool:
    return (case.options["scaling"], case.options["operand"]) == ("block", "x")


def scale_shape(case: Case) -> tuple[int, ...]:
    (m, k), options = case.shape.values(), case.options
    return scales.scale_shape(m, k, str(options["scaling"]), options["operand"] == "w")


class Problem(Struct):
    wide: Pointer
    input_scale: Pointer | None
    values: Pointer
    scales: Pointer
    rows: int
    columns: int
    pitch: int
    group_rows: int
    group_columns: int
    down: int
    across: int
    scales_are_transposed: int


def problem(case: Case) -> Problem:
    (m, k), (group_rows, group_columns) = case.shape.values(), group_shape(case)
    down, across = scale_shape(case)[::-1] if is_transposed(case) else (*scale_shape(case), 1)[:2]
    return Problem(
        wide=Pointer("wide"),
        input_scale=scales.input_scale_pointer(case),
        values=Pointer("values"),
        scales=Pointer("scales"),
        rows=m,
        columns=k,
        pitch=case.pitch("wide", k),
        group_rows=group_rows,
        group_columns=group_columns,
        down=down,
        across=across,
        scales_are_transposed=is_transposed(case),
    )
