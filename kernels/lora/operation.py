"""y[M,N] = x[M,K] (W + alpha A B), where A and B have rank R."""

import math
from typing import Any

import numpy as np

from ridgepoint.api import Operation
from ridgepoint.spec.arguments import Pointer
from ridgepoint.spec.buffers import EXACT, HALF_ULP, Buffer, Distribution, Law, Role
from ridgepoint.spec.case import Arrays, Case
from ridgepoint.spec.launch import Launch, ceil_div
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.reference import DeviceReference, Expected

from ..common import bias
from . import fused_wgmma, ladder, peers
from .problem import problem, sizes, stored

REFERENCE_COLUMNS = 512
EXACT_ALPHAS = {0, *(sign * 2.0**power for sign in (1, -1) for power in range(-3, 4))}


def operands(case: Case) -> tuple[Buffer, ...]:
    """With alpha 1, the update is as large as x W, so neither hides an error in the other.

    The exact trial's integers keep every intermediate of every peer exact in bf16. That holds only
    for an alpha in EXACT_ALPHAS.
    """
    m, n, k, r = sizes(case)
    dtype = str(case.options["dtype"])

    def drawn(name: str, shape: tuple[int, int], role: Role, depth: int, density: float) -> Buffer:
        integers = Distribution(Law.SPARSE_INTEGERS, min(0.75, density), 1)
        exact = {EXACT: integers} if case.options["alpha"] in EXACT_ALPHAS else {}
        return Buffer(name, shape, dtype, role, Distribution(Law.NORMAL, 0, depth**-0.5), exact)

    density = 6 / math.sqrt(k)
    return (
        drawn("x", (m, k), Role.INPUT, 1, density),
        drawn("w", stored(case, k, n), Role.CONSTANT, k, density),
        drawn("a", stored(case, k, r), Role.CONSTANT, k, density),
        drawn("b", stored(case, r, n), Role.CONSTANT, r, 8 / r),
        *bias.operand(case, dtype, 1, is_exact=case.options["alpha"] in EXACT_ALPHAS),
        Buffer("y", (m, n), dtype, Role.OUTPUT),
    )


def flops(case: Case) -> int:
    """The FLOPs of x W + (x A) B, whatever a variant does beyond that."""
    m, n, k, r = sizes(case)
    return 2 * m * (n * k + r * k + r * n)


def reference(case: Case, inputs: Arrays, rows: range) -> Expected:
    """The update's magnitude is divided by √R, because the R elements of x A are rounded
    independently."""
    x, alpha = (
        inputs["x"][rows.start : rows.stop].astype(np.float64),
        np.float32(case.options["alpha"]),
    )
    w, a, b = (inputs[name].astype(np.float64) for name in "wab")
    if case.options["layout"] == "nt":
        w, a, b = w.T, a.T, b.T
    update_size = abs(alpha) * (np.abs(x) @ np.abs(a) @ np.abs(b)) / math.sqrt(case.shape["R"])
    offset = np.asarray(inputs.get("bias", 0), np.float64)
    value = x @ w + alpha * (x @ a @ b) + offset
    return {"y": (value, np.abs(x) @ np.abs(w) + update_size + abs(offset))}


def reference_launch(case: Case, rows: range) -> Launch:
    grid = (len(rows), ceil_div(case.shape["N"], REFERENCE_COLUMNS))
    arguments = (
        problem(case),
        rows.start,
        REFERENCE_COLUMNS,
        Pointer("y_value"),
        Pointer("y_magnitude"),
    )
    return Launch("reference", grid, (512,), arguments, 16 * case.shape["R"])


def tolerance(case: Case) -> float:
    """In FP32 the bound is the rounding of the sums, which TF32 exceeds. In 16 bits, x W, x A or
    merged weights may each be rounded once, and a sum of terms of random sign is about 1/√K of its
    magnitude."""
    if case.options["dtype"] == "fp32":
        # The sum over the ranks rounds too, and the magnitude allows for that only up to R = K.
        return 2.0**-20 * max(1, math.sqrt(case.shape["R"] / case.shape["K"]))
    return HALF_ULP[str(case.options["dtype"])][0] * min(4, 12 / math.sqrt(case.shape["K"]))


def untuned(case: Case) -> list[Any]:
    weights = {"weights": "packed" if set("wab") <= set(case.site.packed) else "row_major"}
    return [("fused_wgmma", weights), "cublaslt_three_calls", "fused_fma", "separate"]


OPERATION = Operation(
    dimensions=["M", "N", "K", "R"],
    options={
        "dtype": Parameter("bf16", ("bf16", "fp16", "fp32"), compile_time=True),
        "layout": Parameter("nt", ("nt", "nn"), compile_time=True),
        "alpha": Parameter(1.0, real=True),
        **bias.OPTION,
    },
    operands=operands,
    flops=flops,
    roof=lambda case: "fp32" if case.options["dtype"] == "fp32" else "fp16",
    reference=reference,
    device_reference=DeviceReference("lora/reference.cu", reference_launch),
    tolerance=tolerance,
    edge_shapes=[
        (1, 1, 1, 1),
        (3, 37, 53, 5),  # Nothing is aligned.
        (1, 8, 8, 1),  # The smallest that the tensor core kernel takes.
        (17, 136, 264, 17),  # Just past a tile, a stage and a group of ranks.
        (2, 24, 1096, 128),  # More steps than any ring has stages, at the largest rank.
        (129, 40, 72, 8),  # Two tiles of x.
    ],
    variants=(*ladder.VARIANTS, fused_wgmma.VARIANT, *peers.PEERS),
    untuned=untuned,
)
