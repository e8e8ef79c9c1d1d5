"""The Python side of problem.cuh."""

from ridgepoint.spec.arguments import Pointer, Struct
from ridgepoint.spec.case import Case

from ..common import bias


def sizes(case: Case) -> tuple[int, int, int, int]:
    return case.shape["M"], case.shape["N"], case.shape["K"], case.shape["R"]


def stored(case: Case, depth: int, width: int) -> tuple[int, int]:
    """The shape of a factor in the case's layout."""
    return (width, depth) if case.options["layout"] == "nt" else (depth, width)


class Factor(Struct):
    values: Pointer
    depth: int
    width: int


class Problem(Struct):
    x: Pointer
    w: Factor
    a: Factor
    b: Factor
    y: Pointer
    m: int
    n: int
    k: int
    rank: int
    alpha: float
    x_pitch: int
    y_pitch: int
    bias: Pointer | None


def problem(case: Case) -> Problem:
    m, n, k, r = sizes(case)
    return Problem(
        x=Pointer("x"),
        w=Factor(values=Pointer("w"), depth=k, width=n),
        a=Factor(values=Pointer("a"), depth=k, width=r),
        b=Factor(values=Pointer("b"), depth=r, width=n),
        y=Pointer("y"),
        m=m,
        n=n,
        k=k,
        rank=r,
        alpha=float(case.options["alpha"]),
        x_pitch=case.pitch("x", k),
        y_pitch=case.pitch("y", n),
        bias=bias.pointer(case),
    )
