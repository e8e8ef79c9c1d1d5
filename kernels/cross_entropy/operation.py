"""Each row's loss and, in place of its logits, the gradient times dloss."""

import numpy as np

from ridgepoint.api import Operation
from ridgepoint.spec.arguments import Int64, Pointer, Struct
from ridgepoint.spec.buffers import EXTREME, Buffer, Distribution, Law, Role
from ridgepoint.spec.case import Arrays, Case
from ridgepoint.spec.launch import Launch
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.reference import DeviceReference, Expected

from . import ladder, peers
from .problem import OPERANDS, problem, tokens


def operands(case: Case) -> tuple[Buffer, ...]:
    """An ignored row is not read, so times are taken with targets that are all in range."""
    rows, v = tokens(case), case.shape["V"]
    logits, extreme_logits = Distribution(Law.NORMAL, 0, 2), Distribution(Law.EXTREME_ROWS, 2, 1e4)
    edges = Distribution(Law.EDGE_INDICES, v, int(case.options["ignore_index"]))
    ones, any_size = Distribution(Law.UNIFORM, 1, 1), Distribution(Law.NORMAL, 0, 4)
    dtype = str(case.options["dtype"])
    return (
        Buffer("logits", (rows, v), dtype, Role.IN_OUT, logits, {EXTREME: extreme_logits}),
        Buffer(
            "targets",
            (rows,),
            "i64",
            Role.INPUT,
            Distribution(Law.INDICES, v, 0),
            {EXTREME: edges},
        ),
        Buffer("dlosses", (rows,), "fp32", Role.INPUT, ones, {EXTREME: any_size}),
        Buffer("losses", (rows,), "fp32", Role.OUTPUT),
    )


def reference(case: Case, inputs: Arrays, rows: range) -> Expected:
    """A probability inherits the rounding error of its exponent, so its magnitude grows with
    that exponent. The 2^-100 lets a result be flushed to zero."""
    logits, targets, dlosses = (inputs[name][rows.start : rows.stop] for name in OPERANDS[:3])
    x, counts = logits.astype(np.float64), targets != case.options["ignore_index"]
    top = x.max(1, keepdims=True, initial=float(np.finfo(np.float32).min))
    below = np.minimum(top - x, 1000)
    total = np.maximum(np.exp(-below).sum(1, keepdims=True), 1)  # Less only if all are -inf.
    probs, hot = np.exp(-below) / total, np.arange(case.shape["V"]) == targets[:, None]
    factor = np.where(counts, dlosses, 0).astype(np.float64)[:, None]
    chosen = x.max(1, where=hot, initial=-np.inf)
    losses = np.where(counts, top[:, 0] - chosen + np.log(total[:, 0]), 0)
    return {
        "logits": (
            (probs - hot) * factor,
            (probs * (1 + below) + hot + 2.0**-100) * np.abs(factor),
        ),
        "losses": (losses, losses + counts),
    }


class Results(Struct):
    value: Pointer
    magnitude: Pointer


def reference_launch(case: Case, rows: range) -> Launch:
    results = (
        Results(value=Pointer(f"{name}_value"), magnitude=Pointer(f"{name}_magnitude"))
        for name in ("logits", "losses")
    )
    return Launch("reference", (len(rows),), (256,), (problem(case), Int64(rows.start), *results))


OPERATION = Operation(
    dimensions=["B", "T", "V"],
    options={
        "dtype": Parameter("bf16", ("bf16", "fp16", "fp32"), compile_time=True),
        "ignore_index": Parameter(-100, minimum=-(2**31)),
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
