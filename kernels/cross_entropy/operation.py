"""Each row's loss and the gradient times dloss, by default in place of the logits."""

import numpy as np

from ridgepoint.api import Operation
from ridgepoint.spec.arguments import Int64, Pointer, Struct
from ridgepoint.spec.buffers import EXTREME, Buffer, Distribution, Law, Role
from ridgepoint.spec.case import Arrays, Case
from ridgepoint.spec.launch import Launch
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.reference import DeviceReference, Expected

from . import ladder, peers
from .problem import TARGET_DTYPE, gradient_name, problem, tokens


def operands(case: Case) -> tuple[Buffer, ...]:
    """An ignored row is not read, so times are taken with targets that are all in range."""
    rows, v = tokens(case), case.shape["V"]
    logits, extreme_logits = Distribution(Law.NORMAL, 0, 2), Distribution(Law.EXTREME_ROWS, 2, 1e4)
    edges = Distribution(Law.EDGE_INDICES, v, int(case.options["ignore_index"]))
    ones, any_size = Distribution(Law.UNIFORM, 1, 1), Distribution(Law.NORMAL, 0, 4)
    dtype, index = str(case.options["dtype"]), str(case.options["target_dtype"])
    role = Role.IN_OUT if (gradient := gradient_name(case)) == "logits" else Role.INPUT
    dlosses = Buffer("dlosses", (rows,), "fp32", Role.INPUT, ones, {EXTREME: any_size})
    return (
        Buffer("logits", (rows, v), dtype, role, logits, {EXTREME: extreme_logits}),
        Buffer(
            "targets", (rows,), index, Role.INPUT, Distribution(Law.INDICES, v, 0), {EXTREME: edges}
        ),
        *([dlosses] if gradient else []),
        *([Buffer("dlogits", (rows, v), dtype, Role.OUTPUT)] if gradient == "dlogits" else []),
        Buffer("losses", (rows,), "fp32", Role.OUTPUT),
    )


def reference(case: Case, inputs: Arrays, rows: range) -> Expected:
    """A probability inherits the rounding error of its exponent, so its magnitude grows with
    that exponent, and with the logits where a cap rounds them. The 2^-100 lets a result be flushed
    to zero."""
    given = {name: array[rows.start : rows.stop] for name, array in inputs.items()}
    smoothing, cap = (float(case.options[name]) for name in ("label_smoothing", "softcap"))
    x, targets, v = given["logits"].astype(np.float64), given["targets"], case.shape["V"]
    x, counts = cap * np.tanh(x / cap) if cap else x, targets != case.options["ignore_index"]
    top = x.max(1, keepdims=True, initial=float(np.finfo(np.float32).min))
    below = np.minimum(top - x, 1000)
    total = np.maximum(np.exp(-below).sum(1, keepdims=True), 1)  # Less only if all are -inf.
    probs, hot = np.exp(-below) / total, np.arange(v) == targets[:, None]

    losses = np.where(hot.any(1), np.log(total[:, 0]), np.inf)
    rounded = 1 + (np.abs(top[:, 0]) if cap else 0)
    if smoothing < 1:
        losses += (1 - smoothing) * (top[:, 0] - x.max(1, where=hot, initial=-np.inf))
    if smoothing:
        losses += smoothing * (top[:, 0] - x.mean(1))
        rounded = rounded + smoothing * np.abs(x).mean(1)
    expected: Expected = {
        "losses": (np.where(counts, losses, 0), np.where(counts, losses + rounded, 0))
    }
    if name := gradient_name(case):
        factor = np.where(counts, given["dlosses"], 0).astype(np.float64)[:, None]
        wanted, slope = (1 - smoothing) * hot + smoothing / v, 1 - (x / cap) ** 2 if cap else 1
        exponent = 1 + below + (np.abs(x) + np.abs(top) if cap else 0)
        magnitude = (probs * exponent + wanted + 2.0**-100) * np.abs(factor)
        expected[name] = ((probs - wanted) * slope * factor, magnitude)
    return expected


class Results(Struct):
    value: Pointer | None = None
    magnitude: Pointer | None = None


def reference_launch(case: Case, rows: range) -> Launch:
    results = (
        Results(value=Pointer(f"{name}_value"), magnitude=Pointer(f"{name}_magnitude"))
        if name
        else Results()
        for name in (gradient_name(case), "losses")
    )
    return Launch("reference", (len(rows),), (256,), (problem(case), Int64(rows.start), *results))


OPERATION = Operation(
    dimensions=["B", "T", "V"],
    options={
        "dtype": Parameter("bf16", ("bf16", "fp16", "fp32"), compile_time=True),
        "ignore_index": Parameter(-100, minimum=-(2**31)),
        "target_dtype": TARGET_DTYPE,
        "label_smoothing": Parameter(
            0.0, real=True, within=(0, 1), macro="RIDGEPOINT_LABEL_SMOOTHING"
        ),
        "softcap": Parameter(0.0, real=True, within=(0, 1e9), macro="RIDGEPOINT_SOFTCAP"),
        "gradient": Parameter(
            "in_place", ("in_place", "separate", "none"), macro="RIDGEPOINT_GRADIENT"
        ),
    },
    operands=operands,
    flops=lambda case: 4 * tokens(case) * case.shape["V"],  # Subtract, exponentiate, add, scale.
    roof="fp32",
    reference=reference,
    device_reference=DeviceReference("cross_entropy/reference.cu", reference_launch),
    tolerance=2.0**-18,  # A long sum in FP32, of approximate exponentials.
    tokens=tokens,
    edge_shapes=[
        (1, 1, 1),
        (3, 4, 5),  # Rows shorter than a piece.
        (2, 8, 128),  # Rows with no ends.
        (3, 7, 1283),  # Rows that start anywhere, and a slice for every block of a cluster.
        (1, 2, 20011),  # Several pieces for each thread.
    ],
    variants=(*ladder.VARIANTS, *peers.PEERS),
    untuned=["row_in_cluster", "row_in_shared"],
)
