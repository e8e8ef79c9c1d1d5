"""y[M,N] = x[M,K] W[N,K]ᵀ: scaled FP8 operands and FP32 sums."""

import math
from typing import Any

import numpy as np

from ridgepoint.api import Operation
from ridgepoint.spec.arguments import Argument, Pointer
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Arrays, Case
from ridgepoint.spec.launch import Launch, ceil_div, round_up
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.reference import DeviceReference, Expected

from ..common import epilogue, stack
from ..common.scales import SCALE_BLOCK, dequantised
from ..gemm_pipeline.heuristic import loses_in_fp8
from ..gemm_pipeline.model import fp8_kind
from . import ladder, peers, tma_wgmma
from .problem import finds_scales, operands, problem, sizes

LARGEST_E4M3 = 448


def _with_block_scales(value: np.ndarray, magnitude: np.ndarray) -> Expected:
    """An error in a group's largest value moves its scale, and with that all of its values."""
    (m, n), starts = value.shape, np.arange(0, value.shape[1], SCALE_BLOCK)
    largest, moved = (
        np.pad(np.maximum.reduceat(part, starts, axis=1), ((0, -m % 4), (0, 0))) / LARGEST_E4M3
        for part in (np.abs(value), magnitude)
    )
    scales, own = np.where(largest == 0, 1, largest), (slice(m), np.arange(n) // SCALE_BLOCK)
    y = value / scales[own]
    y_magnitude = (magnitude + np.abs(y) * moved[own]) / scales[own]
    return {"y": (y, y_magnitude), "y_scale": (scales.T[None], moved.T[None])}


def reference(case: Case, inputs: Arrays, rows: range) -> Expected:
    (m, _, k), x_scale = sizes(case), inputs["x_scale"]
    x_scale = x_scale[np.arange(k) // SCALE_BLOCK, :m].T if x_scale.ndim == 2 else x_scale[:, None]
    x = (inputs["x"].astype(np.float64) * x_scale)[rows.start : rows.stop]
    w = stack.as_one(case, inputs, lambda matrix: dequantised(matrix["w"], matrix["w_scale"]))
    inputs = stack.with_one_bias(case, inputs)
    value, magnitude = epilogue.reference(case, inputs, rows, x @ w.T, np.abs(x) @ np.abs(w).T)
    if finds_scales(case.options):
        return _with_block_scales(value, magnitude)
    if "y_scale" in inputs:
        value = np.clip(value * inputs["y_scale"], -LARGEST_E4M3, LARGEST_E4M3)
        magnitude = magnitude * inputs["y_scale"]
    return {"y": (value, magnitude)}


def reference_launch(case: Case, rows: range) -> Launch:
    finds = finds_scales(case.options)
    scales = (Pointer("y_scale_value"), Pointer("y_scale_magnitude")) if finds else (None, None)
    arguments: tuple[Argument, ...] = (
        problem(case),
        rows.start,
        Pointer("y_value"),
        Pointer("y_magnitude"),
        *scales,
    )
    blocks = round_up(len(rows), 4 if finds else 1) * ceil_div(case.shape["N"], SCALE_BLOCK)
    return Launch("reference", (blocks,), (256,), arguments)


def tolerance(case: Case, accuracy: str) -> float:
    """What the tensor cores lose: they keep 14 bits of a sum.

    Where a sum moves to FP32 every 128 terms, those losses add up as a random walk while the
    magnitude grows with K. Fast accumulation never moves it, so it gains nothing from depth.
    On an H100, ours and cuBLASLt use up to 0.4 of either allowance, at K from 16 to 16384.
    """
    return 2.0**-10 if accuracy == "fast" else 2.0**-11 * min(1, math.sqrt(64 / case.shape["K"]))


def untuned(case: Case, card: Card) -> list[Any]:
    is_fast = case.site.fast_accumulation and case.options["scaling"] != "block"
    accumulation = {"accumulation": "fast" if is_fast else "fp32"}
    weights = {"weights": "packed" if "w" in case.site.packed else "row_major"}
    tuned = [("tma_wgmma", accumulation | weights), ("cublaslt", accumulation)]
    kind = fp8_kind(case.options["scaling"], accumulation["accumulation"])
    if "w" not in case.site.packed and loses_in_fp8(kind, sizes(case), card):
        tuned.reverse()
    return [*tuned, "mma_sync", "warp_per_row", "naive"]


OPERATION = Operation(
    dimensions=["M", "N", "K"],
    options={
        "scaling": Parameter("tensor", ("tensor", "row", "block", "channel"), compile_time=True),
        "w_scaling": Parameter(
            "same", ("same", "row", "interleaved"), macro="RIDGEPOINT_W_SCALING"
        ),
        "x_dtype": Parameter("e4m3", ("e4m3", "e5m2"), compile_time=True),
        "w_dtype": Parameter("e4m3", ("e4m3", "e5m2"), compile_time=True),
        "out_dtype": Parameter("bf16", ("bf16", "fp16", "e4m3"), compile_time=True),
        "out_scaling": Parameter("given", ("given", "block"), macro="RIDGEPOINT_OUT_SCALING"),
        **epilogue.OPTIONS,
        **stack.OPTIONS,
    },
    operands=operands,
    flops=lambda case: 2 * math.prod(sizes(case)),
    roof="fp8",
    reference=reference,
    device_reference=DeviceReference("gemm_fp8/reference.cu", reference_launch),
    tolerance=tolerance,
    edge_shapes=[
        (1, 1, 1),
        (3, 37, 53),  # Nothing is aligned.
        (1, 16, 16),  # The smallest that needs no padding.
        (17, 144, 144),  # Just past a tile and a stage.
        (2, 656, 272),  # Several tiles for each block of a small card.
        (33, 48, 1680),  # More steps than any ring has stages.
        (129, 80, 128),  # Two tiles of x.
    ],
    variants=(*ladder.VARIANTS, tma_wgmma.VARIANT, *peers.PEERS),
    untuned=untuned,
)
