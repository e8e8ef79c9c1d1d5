"""y[M,N] = x_scale w_scale x[M,K] W[N,K]ᵀ: e4m3 operands, FP32 sums, bf16 output."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgepoint.plan.buffers import Buffer, Distribution, Law, Role
from ridgepoint.plan.launch import Launch, Pointer, ceil_div
from ridgepoint.plan.operation import Arrays, Case, DeviceReference, Operation, Parameter

from . import ladder, peers, tma_wgmma
from .problem import problem, sizes

Array = NDArray[Any]


def operands(case: Case) -> tuple[Buffer, ...]:
    m, n, k = sizes(case)
    # As after quantising: the values use e4m3's range, and the scales bring them back to about 1.
    values = Distribution(Law.NORMAL, 0, 64)
    scale = Distribution(Law.UNIFORM, 1 / 128, 1 / 32)
    # About 256 terms of a sum are not zero, so it stays a small whole number at any K.
    integers = Distribution(Law.SPARSE_INTEGERS, min(0.75, 16 / math.sqrt(k)), 2)
    return (
        Buffer("x", (m, k), "e4m3", Role.INPUT, values, integers),
        Buffer("w", (n, k), "e4m3", Role.CONSTANT, values, integers),
        Buffer("x_scale", (1,), "fp32", Role.INPUT, scale, Distribution(Law.UNIFORM, 4, 4)),
        Buffer("w_scale", (1,), "fp32", Role.CONSTANT, scale, Distribution(Law.UNIFORM, 0.5, 0.5)),
        Buffer("y", (m, n), "bf16", Role.OUTPUT),
    )


def reference(inputs: Arrays, rows: range) -> dict[str, tuple[Array, Array]]:
    x = inputs["x"][rows.start : rows.stop].astype(np.float64) * float(inputs["x_scale"][0])
    w = inputs["w"].astype(np.float64) * float(inputs["w_scale"][0])
    return {"y": (x @ w.T, np.abs(x) @ np.abs(w).T)}


def reference_launch(case: Case, rows: range) -> Launch:
    arguments = (problem(case), rows.start, len(rows), Pointer("y.value"), Pointer("y.magnitude"))
    return Launch("reference", (ceil_div(len(rows) * case.shape["N"], 8),), (256,), arguments)


def bound(case: Case, accuracy: str, value: Array, magnitude: Array) -> Array:
    """Half a bf16 step, plus what the tensor cores lose, which keep about 14 bits of a sum.

    Where a sum moves to FP32 every 128 terms, those losses add up as a random walk while the
    magnitude grows with K. Fast accumulation never moves it, so it gains nothing from depth.
    On an H100, ours and cuBLASLt use up to 0.4 of either allowance, at K from 16 to 16384.
    """
    if accuracy == "fast":
        share = 2**-10
    else:
        share = 2**-11 * min(1, math.sqrt(64 / case.shape["K"]))
    allowed: Array = 2**-8 * np.abs(value) + share * magnitude
    return allowed


OPERATION = Operation(
    name="gemm_fp8",
    dimensions=("M", "N", "K"),
    options={
        "scaling": Parameter("tensor", ("tensor",)),
        "x_dtype": Parameter("e4m3", ("e4m3",)),
        "w_dtype": Parameter("e4m3", ("e4m3",)),
        "out_dtype": Parameter("bf16", ("bf16",)),
    },
    operands=operands,
    flops=lambda case: 2 * math.prod(sizes(case)),
    roof="fp8",
    reference=reference,
    device_reference=DeviceReference("gemm_fp8/reference.cu", reference_launch),
    bound=bound,
    edge_shapes=(
        (1, 1, 1),
        (3, 37, 53),  # Nothing is aligned.
        (1, 16, 16),  # The smallest that the tensor core kernels take.
        (17, 144, 144),  # Just past a tile and a stage.
        (2, 656, 272),  # Several tiles for each block of a small card.
        (33, 48, 1680),  # More steps than any ring has stages.
        (129, 80, 128),  # Two tiles of x.
    ),
    variants=(*ladder.VARIANTS, tma_wgmma.VARIANT, peers.CUBLASLT),
)
