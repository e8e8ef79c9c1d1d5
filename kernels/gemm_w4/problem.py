"""The operands, and the Python side of problem.cuh."""

import math
from dataclasses import replace

from ridgepoint.spec.arguments import Pointer, Struct
from ridgepoint.spec.buffers import EXACT, Buffer, Distribution, Law, Role, Trial
from ridgepoint.spec.case import Case
from ridgepoint.spec.launch import ceil_div

from ..common import bias, epilogue, stack

GROUPS = (128, 64, 32)
MIDDLE = 8  # kMiddle
# Its sums outgrow bf16, so a library that rounds their parts cannot be exact on it.
DENSE = Trial("many small integers", exact=True, for_peers=False)


def sizes(case: Case) -> tuple[int, int, int]:
    """M, the weight rows, and K."""
    return case.shape["M"], epilogue.weight_rows(case), case.shape["K"]


def operands(case: Case) -> tuple[Buffer, ...]:
    """Weights and zero points take all sixteen values, and the scales bring the sums to about 1. In
    the exact trial x is so sparse that a sum is a whole number below 256."""
    (m, _, k), dtype = sizes(case), str(case.options["dtype"])
    if k % 2:
        raise ValueError(f"K is {k}, and should be even, since a byte holds two weights")
    groups, size = ceil_div(k, int(case.options["group"])), 0.2 / math.sqrt(k)
    nibbles = Distribution(Law.WHOLE_NUMBERS, 0, 15)
    few = {
        EXACT: Distribution(Law.SPARSE_INTEGERS, min(0.75, 8 / k), 1),
        DENSE: Distribution(Law.SPARSE_INTEGERS, min(0.75, 256 / k), 1),
    }
    scales = Distribution(Law.UNIFORM, size / 2, 1.5 * size)
    powers = dict.fromkeys(few, Distribution(Law.POWERS_OF_TWO, 0, 1))
    scale_dtype = "fp16" if case.options["fp16_scales"] else dtype
    added = [
        replace(each, trials=dict.fromkeys(few, each.trials[EXACT]))
        for each in epilogue.operands(case, dtype, m, 1)
    ]

    def matrix_operands(rows: int) -> list[Buffer]:
        zeros = Buffer("zeros", (rows, groups), "u8", Role.CONSTANT, nibbles)
        return [
            Buffer("w", (rows, k), "u4", Role.CONSTANT, nibbles),
            Buffer("scales", (rows, groups), scale_dtype, Role.CONSTANT, scales, powers),
            *([zeros] if case.options["zero_points"] else []),
            *(replace(each, shape=(rows,)) for each in added if each.name == "bias"),
        ]

    buffers = (
        Buffer("x", (m, k), dtype, Role.INPUT, Distribution(Law.NORMAL, 0, 1), few),
        *stack.operands(case, matrix_operands),
        *(each for each in added if each.name != "bias"),
        Buffer("y", (m, case.shape["N"]), dtype, Role.OUTPUT),
    )
    is_linear = case.options["activation"] == "none"
    return buffers if is_linear else epilogue.without_exact_trial(buffers)


class Weights(Struct):
    nibbles: Pointer | None = None
    scales: Pointer | None = None
    zeros: Pointer | None = None
    n: int = 0
    k: int = 0


class Problem(Struct):
    x: Pointer
    w: Weights
    y: Pointer
    m: int
    x_pitch: int
    y_pitch: int
    bias: Pointer | None
    residual: Pointer | None
    residual_pitch: int
    stack: stack.Stack
    second: Weights
    third: Weights
    second_bias: Pointer | None
    third_bias: Pointer | None


def matrices(case: Case) -> list[Weights]:
    return [
        Weights(
            nibbles=Pointer(f"w{suffix}"),
            scales=Pointer(f"scales{suffix}"),
            zeros=Pointer(f"zeros{suffix}") if case.options["zero_points"] else None,
            n=rows,
            k=case.shape["K"],
        )
        for rows, suffix in zip(stack.rows(case), stack.SUFFIXES, strict=False)
    ]


def problem(case: Case) -> Problem:
    (m, n, k), columns = sizes(case), case.shape["N"]
    first, second, third, *_ = *matrices(case), Weights(), Weights()
    second_bias, third_bias = (
        Pointer(f"bias{suffix}") if case.options["has_bias"] and matrix.n else None
        for matrix, suffix in zip((second, third), stack.SUFFIXES[1:], strict=True)
    )
    return Problem(
        x=Pointer("x"),
        w=replace(first, n=n),
        y=Pointer("y"),
        m=m,
        x_pitch=case.pitch("x", k),
        y_pitch=case.pitch("y", columns),
        bias=bias.pointer(case),
        residual=epilogue.residual_pointer(case),
        residual_pitch=case.pitch("residual", columns),
        stack=stack.argument(case),
        second=second,
        third=third,
        second_bias=second_bias,
        third_bias=third_bias,
    )
