"""The Python side of problem.cuh."""

from ridgepoint.spec.arguments import I64, Pointer, Struct
from ridgepoint.spec.case import Case


def sizes(case: Case) -> tuple[int, int, int, int]:
    return case.shape["M"], case.shape["N"], case.shape["K"], case.shape["batch"]


def transposed(case: Case) -> tuple[bool, bool]:
    """Whether x, and whether w, is stored transposed."""
    layout = str(case.options["layout"])
    return layout[0] == "t", layout[1] == "t"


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


def _factor(name: str, outer: int, k: int, is_k_major: bool) -> Factor:
    outer_stride, k_stride = (k, 1) if is_k_major else (1, outer)
    return Factor(
        values=Pointer(name), batch_stride=outer * k, outer_stride=outer_stride, k_stride=k_stride
    )


def problem(case: Case) -> Problem:
    (m, n, k, _), (x_transposed, w_transposed) = sizes(case), transposed(case)
    x, w = _factor("x", m, k, not x_transposed), _factor("w", n, k, w_transposed)
    return Problem(x=x, w=w, y=Pointer("y"), m=m, n=n, k=k)
