"""The operands, and the Python side of problem.cuh."""

import math

from ridgepoint.spec.arguments import Pointer, Struct
from ridgepoint.spec.buffers import Buffer, Distribution, Law, Role, Trial
from ridgepoint.spec.case import Case, Value

from ..common.scales import ScaledWeights, input_scale_pointer, scale_shape, scaled_weights

UNROUNDED = Trial("powers of two")  # See reference.py.


def sizes(case: Case) -> tuple[int, int, int]:
    return case.shape["M"], case.shape["H"], case.shape["I"]


def scaling_of(name: str, scaling: Value) -> str:
    """How the weights `gate_up` or `down` are scaled. Only the first has rows that interleave."""
    return "block" if (name, scaling) == ("down", "interleaved") else str(scaling)


def _scale_shape(case: Case, name: str, n: int, k: int) -> tuple[int, ...]:
    return scale_shape(n, k, scaling_of(name, case.options["scaling"]), is_weight=True)


def operands(case: Case) -> tuple[Buffer, ...]:
    """The gate's sums are about 1, where SiLU bends, and down's are about as large as x, so that
    neither hides an error in the other."""
    m, h, i = sizes(case)

    def scales(name: str, n: int, k: int, size: float, exponent: int) -> Buffer:
        middle = size / (64 * math.sqrt(k))
        values = Distribution(Law.UNIFORM, middle / 2, 1.5 * middle)
        powers = {UNROUNDED: Distribution(Law.POWERS_OF_TWO, exponent, exponent + 1)}
        return Buffer(
            f"{name}_scale", _scale_shape(case, name, n, k), "fp32", Role.CONSTANT, values, powers
        )

    def input_scale(name: str, largest: float, exponent: int) -> Buffer:
        """A fixed scale under which so many real values saturate that a check sees it. No power of
        two does."""
        values = Distribution(Law.UNIFORM, largest / 2 / 448, largest / 448)
        powers = {UNROUNDED: Distribution(Law.POWERS_OF_TWO, exponent, exponent + 1)}
        return Buffer(f"{name}_input_scale", (1,), "fp32", Role.CONSTANT, values, powers)

    input_scales = (input_scale("gate_up", 1, -6), input_scale("down", 0.2, 12))
    weights, gain = Distribution(Law.NORMAL, 0, 64), Distribution(Law.UNIFORM, 0.5, 1.5)
    few = {UNROUNDED: Distribution(Law.SPARSE_INTEGERS, min(0.75, 256 / i), 1)}
    one_or_two = {UNROUNDED: Distribution(Law.POWERS_OF_TWO, 0, 1)}
    return (
        Buffer("x", (m, h), "bf16", Role.INPUT, Distribution(Law.NORMAL, 0, 2)),
        Buffer("gain", (h,), "bf16", Role.CONSTANT, gain, one_or_two),
        Buffer("w_gate_up", (2 * i, h), "e4m3", Role.CONSTANT, weights),
        scales("gate_up", 2 * i, h, 1, 3),
        Buffer("w_down", (h, i), "e4m3", Role.CONSTANT, weights, few),
        scales("down", h, i, 3, -19),
        *(() if case.options["calibration"] == "none" else input_scales),
        Buffer("y", (m, h), "bf16", Role.OUTPUT),
    )


def quantised(name: str, m: int, k: int) -> tuple[Buffer, Buffer]:
    """The scratch for an activation's values and its block scales."""
    return (
        Buffer(name, (m, k), "e4m3", Role.SCRATCH),
        Buffer(f"{name}_scale", scale_shape(m, k, "block", is_weight=False), "fp32", Role.SCRATCH),
    )


class Weights(ScaledWeights):
    input_scale: Pointer | None


class Problem(Struct):
    x: Pointer
    gain: Pointer
    gate_up: Weights
    down: Weights
    y: Pointer
    m: int
    hidden: int
    intermediate: int
    epsilon: float


def _weights(case: Case, name: str, k: int) -> Weights:
    scaling = scaling_of(name, case.options["scaling"])
    return Weights(
        **vars(scaled_weights(f"w_{name}", f"{name}_scale", k, scaling)),
        input_scale=input_scale_pointer(case, f"{name}_input_scale"),
    )


def problem(case: Case) -> Problem:
    m, h, i = sizes(case)
    return Problem(
        x=Pointer("x"),
        gain=Pointer("gain"),
        gate_up=_weights(case, "gate_up", h),
        down=_weights(case, "down", i),
        y=Pointer("y"),
        m=m,
        hidden=h,
        intermediate=i,
        epsilon=float(case.options["epsilon"]),
    )
