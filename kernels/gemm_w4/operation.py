"""y[M,N] = x[M,K] W[N,K]ᵀ: x and y of 16 bits, weights of 4 bits with a scale for each group along
K, and FP32 sums."""

import math

import numpy as np

from ridgepoint.api import Function, Operation
from ridgepoint.errors import require
from ridgepoint.spec.arguments import Pointer
from ridgepoint.spec.buffers import HALF_ULP
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Arrays, Case, Params
from ridgepoint.spec.launch import Launch, Program, ceil_div
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.reference import DeviceReference, Expected
from ridgepoint.spec.variant import Variant

from ..common import epilogue, stack
from ..gemm_fp8.ladder import BLOCK_SIZE, whole_warps
from . import peers, tma_wgmma
from .problem import GROUPS, MIDDLE, operands, problem, sizes


def dequantised(matrix: Arrays, group: int) -> np.ndarray:
    groups = np.arange(matrix["w"].shape[1]) // group
    zeros = matrix["zeros"][:, groups] if "zeros" in matrix else MIDDLE
    scales = matrix["scales"].astype(np.float64)[:, groups]
    return np.asarray((matrix["w"].astype(np.float64) - zeros) * scales)


def reference(case: Case, inputs: Arrays, rows: range) -> Expected:
    w = stack.as_one(case, inputs, lambda matrix: dequantised(matrix, int(case.options["group"])))
    inputs = stack.with_one_bias(case, inputs)
    x = inputs["x"][rows.start : rows.stop].astype(np.float64)
    return {"y": epilogue.reference(case, inputs, rows, x @ w.T, np.abs(x) @ np.abs(w).T)}


def reference_launch(case: Case, rows: range) -> Launch:
    arguments = (problem(case), rows.start, len(rows), Pointer("y_value"), Pointer("y_magnitude"))
    return Launch("reference", (ceil_div(len(rows) * case.shape["N"], 8),), (256,), arguments)


def tolerance(case: Case, accuracy: str) -> float:
    """Beside the tensor cores' truncation, as in gemm, each weight may be rounded to 16 bits. Those
    errors add up as a random walk. With `rounded_parts`, so may the parts of a split sum be."""
    root, half_ulp = math.sqrt(case.shape["K"]), HALF_ULP[str(case.options["dtype"])][0]
    parts = min(4, 12 / root) if accuracy == "rounded_parts" else 0
    return 2.0**-22 * root + half_ulp * (min(1, 8 / root) + parts)


def naive(case: Case, params: Params, card: Card) -> Program:
    (m, n, _), threads = sizes(case), params["block_size"]
    return Program((Launch("naive", (ceil_div(m * n, threads),), (threads,), (problem(case),)),))


def mma_sync(case: Case, params: Params, card: Card) -> Program:
    stack.require_one_matrix(case.options)
    case.require_multiple(32, "K")
    case.require_pitches(8, "x")
    require(params["block_size"] <= 512, "has registers for at most 512 threads a block")
    m, n, _ = sizes(case)
    grid, shares = (ceil_div(n, 16), ceil_div(m, 16)), whole_warps(params) * 16 * 16 * 4
    return Program((Launch("mma_sync", grid, (params["block_size"],), (problem(case),), shares),))


def _ungated(options: Params, params: Params) -> None:
    epilogue.require_ungated(options)


OPERATION = Operation(
    dimensions=["M", "N", "K"],
    options={
        "dtype": Parameter("bf16", ("bf16", "fp16"), compile_time=True),
        "group": Parameter(128, GROUPS, macro="RIDGEPOINT_GROUP"),
        "zero_points": Parameter(False, (False, True), macro="RIDGEPOINT_ZERO_POINTS"),
        "fp16_scales": Parameter(False, (False, True), macro="RIDGEPOINT_FP16_SCALES"),
        **epilogue.OPTIONS,
        **stack.OPTIONS,
    },
    operands=operands,
    flops=lambda case: 2 * math.prod(sizes(case)),
    roof="fp16",
    reference=reference,
    device_reference=DeviceReference("gemm_w4/reference.cu", reference_launch),
    tolerance=tolerance,
    edge_shapes=[
        (1, 1, 2),
        (3, 37, 54),  # Nothing is aligned.
        (17, 136, 160),  # Just past a tile, a stage and a group.
        (2, 24, 4256),  # More steps than any ring has stages.
        (65, 40, 512),  # Two tiles of x.
    ],
    variants=(
        Variant("naive", "gemm_w4/naive.cu", naive, BLOCK_SIZE, teaches=True, takes=_ungated),
        Variant(
            "mma_sync",
            "gemm_w4/mma_sync.cu",
            mma_sync,
            BLOCK_SIZE,
            ({"block_size": [128, 256, 512]},),
            teaches=True,
            takes=_ungated,
        ),
        tma_wgmma.VARIANT,
        peers.HUMMING,
    ),
    callables={
        "int4pack": Function(
            function="int4pack.py:multiply",
            prepare="repacked",
            requires="dtype == 'bf16' and K % 128 == 0 and N % 8 == 0"
            " and activation == 'none' and not (has_bias or has_residual or fp16_scales)"
            " and matrices == 1",
        )
    },
    untuned=["tma_wgmma", "mma_sync", "naive"],
)
