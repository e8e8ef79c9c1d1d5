"""The operands, and the Python side of problem.cuh."""

import math

from ridgepoint.spec.arguments import I64, Pointer, Struct
from ridgepoint.spec.buffers import EXACT, Buffer, Distribution, Law, Role
from ridgepoint.spec.case import Case
from ridgepoint.spec.rows import derived

from ..common import bias, epilogue


def sizes(case: Case) -> tuple[int, int, int, int]:
    """M, the weight rows, K and the batch."""
    return case.shape["M"], epilogue.weight_rows(case), case.shape["K"], case.shape["batch"]


def transposed(case: Case) -> tuple[bool, bool]:
    """Whether x, and whether w, is stored transposed."""
    layout = str(case.options["layout"])
    return layout[0] == "t", layout[1] == "t"


def operands(case: Case) -> tuple[Buffer, ...]:
    """The matrices of a batch lie below one another. The exact trial's integers are so sparse
    that no partial sum is rounded."""
    (m, n, k, batch), (x_transposed, w_transposed) = sizes(case), transposed(case)
    dtype = str(case.options["dtype"])
    integers = {EXACT: Distribution(Law.SPARSE_INTEGERS, min(0.75, 6 / math.sqrt(k)), 1)}
    rows = derived(m, lambda m: batch * m)
    x_shape = (batch * k, m) if x_transposed else (rows, k)
    w_shape = (batch * n, k) if w_transposed else (batch * k, n)
    buffers = (
        Buffer("x", x_shape, dtype, Role.INPUT, Distribution(Law.NORMAL, 0, 1), integers),
        Buffer("w", w_shape, dtype, Role.CONSTANT, Distribution(Law.NORMAL, 0, k**-0.5), integers),
        *epilogue.operands(case, dtype, rows, 1),
        Buffer("y", (rows, case.shape["N"]), dtype, Role.OUTPUT),
    )
    is_linear = case.options["activation"] == "none"
    return buffers if is_linear else epilogue.without_exact_trial(buffers)


class Factor(Struct):
    values: Pointer
    batch_stride: I64
    outer_stride: int
    k_stride: int


class Problem(Struct):
    x: Factor
    w: Factor
    y: Pointer
    m: int
    n: int
    k: int
    y_pitch: int
    bias: Pointer | None
    residual: Pointer | None
    residual_pitch: int


def _factor(case: Case, name: str, outer: int, is_k_major: bool) -> Factor:
    rows, columns = (outer, case.shape["K"]) if is_k_major else (case.shape["K"], outer)
    pitch = case.pitch(name, columns)
    outer_stride, k_stride = (pitch, 1) if is_k_major else (1, pitch)
    return Factor(
        values=Pointer(name),
        batch_stride=rows * pitch,
        outer_stride=outer_stride,
        k_stride=k_stride,
    )


def problem(case: Case) -> Problem:
    (m, n, k, _), (x_transposed, w_transposed) = sizes(case), transposed(case)
    x, w = _factor(case, "x", m, not x_transposed), _factor(case, "w", n, w_transposed)
    return Problem(
        x=x,
        w=w,
        y=Pointer("y"),
        m=m,
        n=n,
        k=k,
        y_pitch=case.pitch("y", case.shape["N"]),
        bias=bias.pointer(case),
        residual=epilogue.residual_pointer(case),
        residual_pitch=case.pitch("residual", case.shape["N"]),
    )
