"""The Python side of problem.cuh."""

from ridgepoint.plan.launch import Argument, Int64, Pointer, ceil_div, round_up
from ridgepoint.plan.operation import Case

SCALE_BLOCK = 128


def sizes(case: Case) -> tuple[int, int, int]:
    return case.shape["M"], case.shape["N"], case.shape["K"]


def scale_shapes(case: Case) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Of x's scales and the weights'. Block scales lie as cuBLASLt wants them."""
    m, n, k = sizes(case)
    if case.options["scaling"] == "block":
        depth = ceil_div(k, SCALE_BLOCK)
        return (depth, round_up(m, 4)), (ceil_div(n, SCALE_BLOCK), round_up(depth, 4))
    return ((m,), (n,)) if case.options["scaling"] == "row" else ((1,), (1,))


def scales_output(case: Case) -> bool:
    return case.options["out_dtype"] == "e4m3"


def problem(case: Case) -> Argument:
    return (
        *map(Pointer, ("x", "w", "x_scale", "w_scale")),
        Pointer("y_scale") if scales_output(case) else Int64(0),
        Pointer("y"),
        *sizes(case),
        *(shape[-1] for shape in scale_shapes(case)),
    )
