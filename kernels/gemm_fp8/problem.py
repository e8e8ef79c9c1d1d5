"""The Python side of problem.cuh."""

from ridgepoint.spec.arguments import Pointer, Struct
from ridgepoint.spec.case import Case
from ridgepoint.spec.launch import ceil_div, round_up

SCALE_BLOCK = 128


def sizes(case: Case) -> tuple[int, int, int]:
    return case.shape["M"], case.shape["N"], case.shape["K"]


def scale_shapes(case: Case) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shapes of x's scales and of the weights'. Block scales are laid out as cuBLASLt takes
    them."""
    m, n, k = sizes(case)
    if case.options["scaling"] == "block":
        depth = ceil_div(k, SCALE_BLOCK)
        return (depth, round_up(m, 4)), (ceil_div(n, SCALE_BLOCK), round_up(depth, 4))
    return ((m,), (n,)) if case.options["scaling"] == "row" else ((1,), (1,))


def scales_output(case: Case) -> bool:
    return case.options["out_dtype"] == "e4m3"


class Problem(Struct):
    x: Pointer
    w: Pointer
    x_scale: Pointer
    w_scale: Pointer
    y_scale: Pointer | None
    y: Pointer
    m: int
    n: int
    k: int
    x_scale_pitch: int
    w_scale_pitch: int


def problem(case: Case) -> Problem:
    (m, n, k), (x_scales, w_scales) = sizes(case), scale_shapes(case)
    return Problem(
        x=Pointer("x"),
        w=Pointer("w"),
        x_scale=Pointer("x_scale"),
        w_scale=Pointer("w_scale"),
        y_scale=Pointer("y_scale") if scales_output(case) else None,
        y=Pointer("y"),
        m=m,
        n=n,
        k=k,
        x_scale_pitch=x_scales[-1],
        w_scale_pitch=w_scales[-1],
    )
