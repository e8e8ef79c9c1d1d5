"""y[M,N] = x[M,K] w[K,N] in 16 or 32 bits with FP32 sums, for each of a batch. Either factor
may be stored transposed."""

import math
from typing import Any

import numpy as np

from ridgepoint.api import Operation
from ridgepoint.spec.arguments import Int64, Pointer
from ridgepoint.spec.buffers import HALF_ULP
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Arrays, Case, Params
from ridgepoint.spec.launch import Launch, Program, ceil_div
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.reference import DeviceReference, Expected
from ridgepoint.spec.variant import Variant

from ..common import epilogue
from ..gemm_pipeline.heuristic import beats_cublas
from . import peers, tma_wgmma, transformer
from .problem import operands, problem, sizes, transposed

REFERENCE_ROWS = 8  # The rows that one block of the device reference computes.


def reference(case: Case, inputs: Arrays, rows: range) -> Expected:
    _, n, _, batch = sizes(case)
    stacks = (inputs[name].astype(np.float64) for name in "xw")
    stacks = (stack.reshape(batch, -1, stack.shape[1]) for stack in stacks)
    x, w = (s.mT if is_so else s for s, is_so in zip(stacks, transposed(case), strict=True))
    value, magnitude = (y.reshape(-1, n)[rows.start : rows.stop] for y in (x @ w, abs(x) @ abs(w)))
    return {"y": epilogue.reference(case, inputs, rows, value, magnitude)}


def reference_launch(case: Case, rows: range) -> Launch:
    blocks = ceil_div(len(rows), REFERENCE_ROWS) * ceil_div(case.shape["N"], 32)
    results = (Pointer("y_value"), Pointer("y_magnitude"))
    arguments = (problem(case), Int64(rows.start), len(rows), *results)
    return Launch("reference", (blocks,), (32, REFERENCE_ROWS), arguments)


def tolerance(case: Case, accuracy: str) -> float:
    """The tensor cores truncate the sum at every step. Those K errors have one sign, and each is
    relative to a sum of about 1/√K of the magnitude. With `rounded_parts`, the parts of a split
    sum are also rounded to the output's type.

    FP32 sums round to nearest, so their error stays a few roundings of the magnitude at any K.
    """
    if case.options["dtype"] == "fp32":
        return 2.0**-19
    root = math.sqrt(case.shape["K"])
    parts = HALF_ULP[str(case.options["dtype"])][0] * min(4, 12 / root)
    return 2.0**-22 * root + (parts if accuracy == "rounded_parts" else 0)


def naive(case: Case, params: Params, card: Card) -> Program:
    m, n, _, batch = sizes(case)
    elements, threads = batch * m * n, params["block_size"]
    arguments = (problem(case), Int64(elements))
    return Program((Launch("naive", (ceil_div(elements, threads),), (threads,), arguments),))


def untuned(case: Case, card: Card) -> list[Any]:
    packed = [("tma_wgmma", {"weights": "packed"})] if "w" in case.site.packed else []
    wins = beats_cublas(str(case.options["layout"]), sizes(case), card)
    ours, theirs = ["tma_wgmma"], ["cublas", "cublaslt"]
    return [*packed, *(ours + theirs if wins else theirs + ours), "naive"]


OPERATION = Operation(
    dimensions=["M", "N", "K", "batch"],
    default_sizes={"batch": 1},
    options={
        "dtype": Parameter("fp16", ("fp16", "bf16", "fp32"), compile_time=True),
        "layout": Parameter("nt", ("nt", "nn", "tn", "tt")),
        **epilogue.OPTIONS,
    },
    presets={"transformer": transformer.PRESET},
    operands=operands,
    flops=lambda case: 2 * math.prod(sizes(case)),
    roof=lambda dtype: "fp32" if dtype == "fp32" else "fp16",
    reference=reference,
    device_reference=DeviceReference("gemm/reference.cu", reference_launch),
    tolerance=tolerance,
    edge_shapes=[
        (1, 1, 1, 1),
        (3, 37, 53, 2),  # Nothing is aligned.
        (1, 8, 8, 1),  # The smallest that needs no padding.
        (17, 136, 72, 1),  # Just past a tile and a stage.
        (2, 24, 2120, 1),  # More steps than any ring has stages.
        (129, 264, 24, 1),  # Two tiles each way.
        (256, 24, 16, 2),  # A tile of weights reaches into the next of the batch.
    ],
    variants=(
        Variant(
            "naive",
            "gemm/naive.cu",
            naive,
            {"block_size": Parameter(256, minimum=1)},
            teaches=True,
            takes=lambda options, _: epilogue.require_ungated(options),
        ),
        tma_wgmma.VARIANT,
        *peers.PEERS,
    ),
    baseline="cublas",
    untuned=untuned,
)
