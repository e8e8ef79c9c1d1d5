"""What may follow a GEMM's sums: y = activation(sums + bias) + residual."""

from dataclasses import replace
from typing import Literal, get_args

import numpy as np

from ridgepoint.errors import require
from ridgepoint.spec.arguments import Pointer
from ridgepoint.spec.buffers import EXACT, Buffer, Distribution, Law, Role, Trial
from ridgepoint.spec.case import Arrays, Case, Params
from ridgepoint.spec.launch import Matmul
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.reference import Parts

from . import bias

Activation = Literal["none", "gelu", "swiglu"]
OPTIONS = {
    **bias.OPTION,
    "activation": Parameter("none", get_args(Activation), macro="RIDGEPOINT_ACTIVATION"),
    "has_residual": Parameter(False, (False, True), macro="RIDGEPOINT_HAS_RESIDUAL"),
}
# The exact trial's values, where something after the sums rounds them.
ROUNDED = Trial("small integers, rounded")
STEEPEST = 1.13  # Neither GELU nor SiLU has a greater slope.


def is_gated(options: Params) -> bool:
    return bool(options["activation"] == "swiglu")


def weight_rows(case: Case) -> int:
    """N counts the columns of y. With SwiGLU, each has a gate row and an up row."""
    return case.shape["N"] * (2 if is_gated(case.options) else 1)


def columns_of(rows: int, options: Params) -> int:
    """The N of a call whose w has so many weight rows."""
    if is_gated(options) and rows % 2:
        raise ValueError(f"w: has {rows} weight rows, and swiglu needs pairs of a gate and an up")
    return rows // 2 if is_gated(options) else rows


def operands(case: Case, dtype: str, rows: int, deviation: float) -> list[Buffer]:
    """The bias and the residual that the case has, with the deviation of the sums."""
    found = [replace(b, shape=(weight_rows(case),)) for b in bias.operand(case, dtype, deviation)]
    if case.options["has_residual"]:
        values = Distribution(Law.NORMAL, 0, deviation)
        trials = {EXACT: Distribution(Law.SPARSE_INTEGERS, 0.75, 4)}
        shape = (rows, case.shape["N"])
        found.append(Buffer("residual", shape, dtype, Role.INPUT, values, trials))
    return found


def without_exact_trial(buffers: tuple[Buffer, ...]) -> tuple[Buffer, ...]:
    return tuple(replace(b, trials={ROUNDED: b.trials[EXACT]}) if b.trials else b for b in buffers)


def residual_pointer(case: Case) -> Pointer | None:
    return Pointer("residual") if case.options["has_residual"] else None


def sigmoid(v: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp(-np.logaddexp(0, -v)))


def reference(case: Case, inputs: Arrays, rows: range, sums: np.ndarray, size: np.ndarray) -> Parts:
    """The value and the magnitude of these rows of y, from those of their sums.

    The magnitude is how far the errors of the sums can move the value, plus twice the value for the
    fast exponential and division. The product of a gate's error and an up's counts too, since both
    sums may be near zero.
    """
    if "bias" in inputs:
        offset = inputs["bias"].astype(np.float64)
        sums, size = sums + offset, size + np.abs(offset)
    if case.options["activation"] == "gelu":
        sums = sums * sigmoid(2 * np.sqrt(2 / np.pi) * (sums + 0.044715 * sums**3))
        size = STEEPEST * size + 2 * np.abs(sums)
    elif is_gated(case.options):
        gate, up, up_size = sums[:, ::2] * sigmoid(sums[:, ::2]), sums[:, 1::2], size[:, 1::2]
        moved = STEEPEST * size[:, ::2] * (np.abs(up) + up_size / 1024)
        sums, size = gate * up, moved + np.abs(gate) * up_size + 2 * np.abs(gate * up)
    if "residual" in inputs:
        residual = inputs["residual"][rows.start : rows.stop].astype(np.float64)
        sums, size = sums + residual, size + np.abs(residual)
    return sums, size


def require_none(options: Params) -> None:
    require(not options["has_bias"], "takes no bias")
    require_at_most_a_bias(options)


def require_at_most_a_bias(options: Params) -> None:
    require(options["activation"] == "none", "takes no activation")
    require(not options["has_residual"], "takes no residual")


def require_ungated(options: Params) -> None:
    require(not is_gated(options), "needs an activation other than swiglu")


def in_cublaslt(step: Matmul, case: Case) -> Matmul:
    """The step with cuBLASLt's own epilogue."""
    is_gelu, has_residual = case.options["activation"] == "gelu", case.options["has_residual"]
    require(not is_gated(case.options), "has no SwiGLU")
    require(not (is_gelu and has_residual), "would add the residual before its GELU")
    addend = "residual" if has_residual else None
    return replace(step, bias=bias.name(case), gelu=is_gelu, addend=addend)
