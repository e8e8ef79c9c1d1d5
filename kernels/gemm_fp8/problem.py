"""The operands, and the Python side of problem.cuh."""

import math

from ridgepoint.spec.arguments import Pointer, Struct
from ridgepoint.spec.buffers import EXACT, Buffer, Distribution, Law, Role
from ridgepoint.spec.case import Case
from ridgepoint.spec.launch import ceil_div, round_up

from ..harness import bias

SCALE_BLOCK = 128


def sizes(case: Case) -> tuple[int, int, int]:
    return case.shape["M"], case.shape["N"], case.shape["K"]


def scale_shapes(case: Case) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shapes of x's scales and of the weights'. Block scales are laid out as cuBLASLt takes
    them, unless the case gives them a pitch of their own."""
    (m, n, k), scaling = sizes(case), case.options["scaling"]
    if scaling == "block":
        depth = ceil_div(k, SCALE_BLOCK)
        x_width = m if "x_scale" in case.pitches else round_up(m, 4)
        w_width = depth if "w_scale" in case.pitches else round_up(depth, 4)
        return (depth, x_width), (ceil_div(n, SCALE_BLOCK), w_width)
    return (m if scaling == "row" else 1,), (1 if scaling == "tensor" else n,)


def scales_output(case: Case) -> bool:
    return case.options["out_dtype"] == "e4m3"


def operands(case: Case) -> tuple[Buffer, ...]:
    m, n, k = sizes(case)
    x_dtype, w_dtype, out_dtype = (str(case.options[f"{name}_dtype"]) for name in ("x", "w", "out"))
    x_scales, w_scales = scale_shapes(case)
    # As after quantising: the values use e4m3's range, and the scales bring them back to about 1.
    values = Distribution(Law.NORMAL, 0, 64)
    scales = Distribution(Law.UNIFORM, 1 / 128, 1 / 32)
    # About 256 terms of a sum are not zero, so it stays a small whole number at any K.
    integers = {EXACT: Distribution(Law.SPARSE_INTEGERS, min(0.75, 16 / math.sqrt(k)), 2)}
    powers = {EXACT: Distribution(Law.POWERS_OF_TWO, -1, 1)}
    into_range = Distribution(Law.UNIFORM, 4 / math.sqrt(k), 16 / math.sqrt(k))
    y_scale = Buffer(
        "y_scale",
        (1,),
        "fp32",
        Role.INPUT,
        into_range,
        {EXACT: Distribution(Law.POWERS_OF_TWO, -2, -1)},
    )
    return (
        Buffer("x", (m, k), x_dtype, Role.INPUT, values, integers),
        Buffer("w", (n, k), w_dtype, Role.CONSTANT, values, integers),
        Buffer("x_scale", x_scales, "fp32", Role.INPUT, scales, powers),
        Buffer("w_scale", w_scales, "fp32", Role.CONSTANT, scales, powers),
        *([y_scale] if scales_output(case) else []),
        *bias.operand(case, "bf16" if scales_output(case) else out_dtype, 1.6 * math.sqrt(k)),
        Buffer("y", (m, n), out_dtype, Role.OUTPUT),
    )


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
    x_pitch: int
    w_pitch: int
    y_pitch: int
    bias: Pointer | None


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
        x_scale_pitch=case.pitch("x_scale", x_scales[-1]),
        w_scale_pitch=case.pitch("w_scale", w_scales[-1]),
        x_pitch=case.pitch("x", k),
        w_pitch=case.pitch("w", k),
        y_pitch=case.pitch("y", n),
        bias=bias.pointer(case),
    )
