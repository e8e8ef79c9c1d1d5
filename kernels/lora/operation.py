"""y[M,N] = x[M,K] (W + alpha A B), where A and B have rank R."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgepoint.plan.buffers import HALF_STEP, Buffer, Distribution, Law, Role
from ridgepoint.plan.launch import Launch, Pointer, ceil_div
from ridgepoint.plan.operation import Arrays, Case, DeviceReference, Operation, Parameter

from . import fused_wgmma, ladder, peers
from .problem import problem, sizes, stored

REFERENCE_COLUMNS = 512
EXACT_ALPHAS = {0, *(sign * 2.0**power for sign in (1, -1) for power in range(-3, 4))}


def operands(case: Case) -> tuple[Buffer, ...]:
    """With alpha 1, the update is as large as x W, so neither hides an error in the other.

    The integers keep every intermediate of every peer exact in bf16. Most alphas would spoil that.
    """
    m, n, k, r = sizes(case)
    dtype = str(case.options["dtype"])

    def drawn(name: str, shape: tuple[int, int], role: Role, depth: int, density: float) -> Buffer:
        integers = Distribution(Law.SPARSE_INTEGERS, min(0.75, density), 1)
        exact = integers if case.options["alpha"] in EXACT_ALPHAS else None
        return Buffer(name, shape, dtype, role, Distribution(Law.NORMAL, 0, depth**-0.5), exact)

    density = 6 / math.sqrt(k)
    return (
        drawn("x", (m, k), Role.INPUT, 1, density),
        drawn("w", stored(case, k, n), Role.CONSTANT, k, density),
        drawn("a", stored(case, k, r), Role.CONSTANT, k, density),
        drawn("b", stored(case, r, n), Role.CONSTANT, r, 8 / r),
        Buffer("y", (m, n), dtype, Role.OUTPUT),
    )


def flops(case: Case) -> int:
    """Of x W + (x A) B, whatever a variant does beyond that."""
    m, n, k, r = sizes(case)
    return 2 * m * (n * k + r * k + r * n)


def reference(
    case: Case, inputs: Arrays, rows: range
) -> dict[str, tuple[NDArray[Any], NDArray[Any]]]:
    """The roundings of the R elements of x A are independent, hence the square root."""
    x, alpha = (
        inputs["x"][rows.start : rows.stop].astype(np.float64),
        np.float32(case.options["alpha"]),
    )
    w, a, b = (inputs[name].astype(np.float64) for name in "wab")
    if case.options["layout"] == "nt":
        w, a, b = w.T, a.T, b.T
    update_size = abs(alpha) * (np.abs(x) @ np.abs(a) @ np.abs(b)) / math.sqrt(case.shape["R"])
    return {"y": (x @ w + alpha * (x @ a @ b), np.abs(x) @ np.abs(w) + update_size)}


def reference_launch(case: Case, rows: range) -> Launch:
    grid = (len(rows), ceil_div(case.shape["N"], REFERENCE_COLUMNS))
    arguments = (
        problem(case),
        rows.start,
        REFERENCE_COLUMNS,
        Pointer("y.value"),
        Pointer("y.magnitude"),
    )
    return Launch("reference", grid, (512,), arguments, 16 * case.shape["R"])


def error_share(case: Case, accuracy: str) -> float:
    """FP32 gets what its sums lose, which TF32 exceeds. With 16 bits, x W, x A or merged weights
    may each be rounded once, and sums of random sign are about 1/√K of their magnitudes."""
    if case.options["dtype"] == "fp32":
        # The sum over the ranks rounds too, and the magnitude allows for that only up to R = K.
        return 2.0**-20 * max(1, math.sqrt(case.shape["R"] / case.shape["K"]))
    return HALF_STEP[str(case.options["dtype"])][0] * min(4, 12 / math.sqrt(case.shape["K"]))


OPERATION = Operation(
    name="lora",
    dimensions=("M", "N", "K", "R"),
    options={
        "dtype": Parameter("bf16", ("bf16", "fp16", "fp32"), compile_time=True),
        "layout": Parameter("nt", ("nt", "nn"), compile_time=True),
        "alpha": Parameter(1.0, real=True),
    },
    operands=operands,
    flops=flops,
    roof=lambda case: "fp32" if case.options["dtype"] == "fp32" else "fp16",
    reference=reference,
    device_reference=DeviceReference("lora/reference.cu", reference_launch),
    error_share=error_share,
    edge_shapes=(
        (1, 1, 1, 1),
        (3, 37, 53, 5),  # Nothing is aligned.
        (1, 8, 8, 1),  # The smallest that the tensor core kernel takes.
        (17, 136, 264, 17),  # Just past a tile, a stage and a group of ranks.
        (2, 24, 1096, 128),  # More steps than any ring has stages, at the largest rank.
        (129, 40, 72, 8),  # Two tiles of x.
    ),
    variants=(*ladder.VARIANTS, fused_wgmma.VARIANT, *peers.PEERS),
    untuned=("fused_wgmma", "cublaslt_three_calls", "fused_fma", "separate"),
)
