"""The operands, and the Python side of problem.cuh."""

import math
from dataclasses import replace

from ridgepoint.errors import UserError
from ridgepoint.spec.arguments import Pointer, Struct
from ridgepoint.spec.buffers import EXACT, Buffer, Distribution, Law, Role
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import ceil_div

from ..common import bias, epilogue, stack
from ..common.scales import SCALE_BLOCK, scale_shape
from ..gemm_pipeline.structs import Groups

# As after quantising: the values use e4m3's range, and the scales bring them back to about 1.
VALUES, SCALES = Distribution(Law.NORMAL, 0, 64), Distribution(Law.UNIFORM, 1 / 128, 1 / 32)
POWERS = {EXACT: Distribution(Law.POWERS_OF_TWO, -1, 1)}


def sizes(case: Case) -> tuple[int, int, int]:
    """M, the weight rows, and K."""
    return case.shape["M"], epilogue.weight_rows(case), case.shape["K"]


def scale_shapes(case: Case, rows: int = 0) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shapes of x's scales and of the weights', or of so many `rows` of those. Block scales are
    laid out as cuBLASLt takes them, unless the case gives them a pitch of their own. Under a pitch
    of 0, the weights have one scale for all blocks."""
    (m, n, k), scaling = sizes(case), str(case.options["scaling"])
    w_scaling = scaling if scales_alike(case.options) else str(case.options["w_scaling"])
    x_shape, w_shape = scale_shape(m, k, scaling, False), scale_shape(rows or n, k, w_scaling, True)
    if "x_scale" in case.pitches and scaling == "block":
        x_shape = (x_shape[0], m)
    if "w_scale" in case.pitches and w_scaling == "block":
        w_shape = (w_shape[0], ceil_div(k, SCALE_BLOCK)) if case.pitches["w_scale"] else (1,)
    return x_shape, w_shape


def scales_alike(options: Params) -> bool:
    """Whether `scaling` says how the weights are scaled, as well as x."""
    return bool(options["w_scaling"] == "same")


def finds_scales(options: Params) -> bool:
    return bool(options["out_scaling"] == "block")


def scales_output(case: Case) -> bool:
    """Whether y has a given scale."""
    return case.options["out_dtype"] == "e4m3" and not finds_scales(case.options)


def _given_scale(root: float, shrink: float) -> Buffer:
    into_range = Distribution(Law.UNIFORM, 4 / root / shrink, 16 / root / shrink)
    exact = {EXACT: Distribution(Law.POWERS_OF_TWO, -2, -1)}
    return Buffer("y_scale", (1,), "fp32", Role.INPUT, into_range, exact)


def operands(case: Case) -> tuple[Buffer, ...]:
    m, _, k = sizes(case)
    x_dtype, w_dtype, out_dtype = (str(case.options[f"{name}_dtype"]) for name in ("x", "w", "out"))
    if finds_scales(case.options) and out_dtype != "e4m3":
        raise UserError(f"gemm_fp8: out_scaling block needs the out_dtype e4m3, not {out_dtype}.")
    if not scales_alike(case.options) and case.options["scaling"] != "block":
        raise UserError(f"gemm_fp8: w_scaling {case.options['w_scaling']} needs the scaling block.")
    if epilogue.is_gated(case.options) and case.options["matrices"] != 1:
        raise UserError("gemm_fp8: swiglu needs one matrix, with alternating rows.")
    x_scales, columns = scale_shapes(case)[0], case.shape["N"]
    # About 256 terms of a sum are not zero, so it stays a small whole number at any K.
    integers = {EXACT: Distribution(Law.SPARSE_INTEGERS, min(0.75, 16 / math.sqrt(k)), 2)}
    # An activation bends only near zero, so before one x's scales bring the sums to about 1.
    is_linear, root = case.options["activation"] == "none", math.sqrt(k)
    shrink = 1 if is_linear else 1 / (1.6 * root)
    x_scale_values = Distribution(Law.UNIFORM, shrink / 128, shrink / 32)
    # The leading 1 keeps a check from taking its rows for those of y.
    found_scales = (1, *scale_shape(m, columns, "block", False))
    added = epilogue.operands(case, out_dtype.replace("e4m3", "bf16"), m, 1.6 * root * shrink)

    def matrix_operands(rows: int) -> list[Buffer]:
        return [
            Buffer("w", (rows, k), w_dtype, Role.CONSTANT, VALUES, integers),
            Buffer("w_scale", scale_shapes(case, rows)[1], "fp32", Role.CONSTANT, SCALES, POWERS),
            *(replace(each, shape=(rows,)) for each in added if each.name == "bias"),
        ]

    w, *others = stack.operands(case, matrix_operands)
    buffers = (
        Buffer("x", (m, k), x_dtype, Role.INPUT, VALUES, integers),
        w,
        Buffer("x_scale", x_scales, "fp32", Role.INPUT, x_scale_values, POWERS),
        others.pop(0),
        *([_given_scale(root, shrink)] if scales_output(case) else []),
        *others,
        *(each for each in added if each.name != "bias"),
        Buffer("y", (m, columns), out_dtype, Role.OUTPUT),
    )
    if finds_scales(case.options):
        buffers += (Buffer("y_scale", found_scales, "fp32", Role.OUTPUT),)
    elif is_linear:
        return buffers
    return epilogue.without_exact_trial(buffers)


class Matrix(Struct):
    w: Pointer | None = None
    w_scale: Pointer | None = None
    bias: Pointer | None = None


def _matrix(case: Case, index: int) -> Matrix:
    if index >= int(case.options["matrices"]):
        return Matrix()
    w, scale, offset = (Pointer(n + stack.SUFFIXES[index]) for n in ("w", "w_scale", "bias"))
    return Matrix(w=w, w_scale=scale, bias=offset if case.options["has_bias"] else None)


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
    residual: Pointer | None
    residual_pitch: int
    groups: Groups = Groups()
    stack: stack.Stack
    second: Matrix
    third: Matrix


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
        y_pitch=case.pitch("y", case.shape["N"]),
        bias=bias.pointer(case),
        residual=epilogue.residual_pointer(case),
        residual_pitch=case.pitch("residual", case.shape["N"]),
        stack=stack.argument(case),
        second=_matrix(case, 1),
        third=_matrix(case, 2),
    )
