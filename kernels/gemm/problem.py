"""The Python side of problem.cuh."""

from ridgepoint.plan.launch import Argument, Int64, Pointer
from ridgepoint.plan.operation import Case


def sizes(case: Case) -> tuple[int, int, int, int]:
    return case.shape["M"], case.shape["N"], case.shape["K"], case.shape["batch"]


def transposed(case: Case) -> tuple[bool, bool]:
    """Of x and of w."""
    layout = str(case.options["layout"])
    return layout[0] == "t", layout[1] == "t"


def problem(case: Case) -> Argument:
    (m, n, k, _), (x_transposed, w_transposed) = sizes(case), transposed(case)
    x = (Pointer("x"), Int64(m * k), *((1, m) if x_transposed else (k, 1)))
    w = (Pointer("w"), Int64(n * k), *((k, 1) if w_transposed else (1, n)))
    return x, w, Pointer("y"), m, n, k
