"""The launches of fused_wgmma.cu."""

from dataclasses import replace
from functools import cache

from ridgepoint.plan.buffers import Buffer, Role
from ridgepoint.plan.card import Card
from ridgepoint.plan.launch import (
    Argument,
    Int64,
    Launch,
    Pointer,
    Program,
    TensorMap,
    ceil_div,
    require,
    round_up,
)
from ridgepoint.plan.operation import Case, Params, Variant

from ..common.heuristic import estimated_us, ranked_tilings
from ..common.pipeline import LAYOUTS, Pipeline, decided, first_that_fits, parameters
from ..common.tiling import Gemm
from .problem import factors, sizes

TALL_TILES = ((128, 256), (128, 128))
PARAMETERS = parameters(TALL_TILES, fewest_stages=2)
LARGEST_RANK, MOST_ROWS = 128, 192  # Three warpgroups have room for 64 weight rows beside A's.
LAUNCH_US = 2.5  # What a further launch costs before it moves any bytes.


def takes(options: Params, params: Params) -> None:
    require(options["dtype"] != "fp32", "needs bf16 or fp16: the tensor cores have no true FP32")
    as_stored = params["weights"] == "row_major"
    require(options["layout"] == "nt" or not as_stored, "needs the layout nt, or packed weights")


@cache
def _x_times_a(gemm: Gemm, rank: int, card: Card) -> Pipeline:
    """The first of two launches. It leaves the workspace to the second."""
    params = {name: parameter.default for name, parameter in PARAMETERS.items()}
    ranked = ranked_tilings(Gemm(gemm.m, rank, gemm.k, gemm.dtype, ()), params, card)
    return first_that_fits([t for t in ranked if t.in_cluster or not t.pieces], params, card)


def _prepared(
    case: Case, pipeline: Pipeline, b_pitch: int
) -> tuple[tuple[Buffer, ...], tuple[Launch, ...]]:
    """Packing also turns A and B into rows that the copy engine can read."""
    _, n, k, r = sizes(case)
    (w,), given = pipeline.packed, factors(case)
    launches = [
        Launch("pack_weights", w.shape[:1], (128,), (given["w"], Pointer(w.name), w.shape[1]))
    ]
    buffers = []
    for name, shape in (("a", (r, k)), ("b", (n, b_pitch))):
        buffers.append(buffer := Buffer(f"{name}_rows", shape, w.dtype, Role.CONSTANT))
        arguments = (given[name], Pointer(buffer.name), shape[1])
        launches.append(Launch("to_rows", (ceil_div(buffer.count, 256),), (256,), arguments))
    return tuple(buffers), tuple(launches)


def program(case: Case, params: Params, card: Card) -> Program:
    case.require_multiple(8, "N", "K")
    m, n, k, r = sizes(case)
    require(r <= LARGEST_RANK, f"needs R to be at most {LARGEST_RANK}")
    alpha, packed = float(case.options["alpha"]), params["weights"] == "packed"
    a, b, b_pitch = ("a_rows", "b_rows", round_up(r, 8)) if packed else ("a", "b", r)
    # A tall tile reads B with the copy engine, whose rows are multiples of 16 bytes.
    tall_tiles = TALL_TILES if b_pitch % 8 == 0 else ()
    gemm = Gemm(
        m, n, k, str(case.options["dtype"]), tall_tiles, round_up(r, 16), MOST_ROWS, ceil_div(r, 64)
    )
    first = _x_times_a(gemm, round_up(r, 8), card)
    first_us = LAUNCH_US + estimated_us(first.tiling)
    ranked = ranked_tilings(gemm, params, card)
    ranked.sort(key=lambda tiling: estimated_us(tiling) + first_us * (not tiling.transposed))
    main = first_that_fits(ranked, params, card)

    x = main.x_map("x")
    w = x if packed else main.weights_map("w")  # A map that is not used still has to be valid.
    job: Argument = (Pointer("y"), m, n, Pointer(b), b_pitch, gemm.extra_rows // 16, 1.0, alpha)
    if main.tiling.transposed:
        found = main.program(
            "fused_wgmma", job, (w, x, TensorMap(a, (gemm.extra_rows, gemm.tile_k)), x, x)
        )
    else:
        found = main.program("fused_wgmma", job, (w, x, x, main.weights_map(b), main.x_map("xa")))
        job = (Pointer("xa"), m, b_pitch, Int64(0), 0, 0, alpha, 0.0)
        before = first.program("fused_wgmma", job, (first.weights_map(a), *[first.x_map("x")] * 4))
        found = replace(
            found,
            steps=before.steps + found.steps,
            buffers=(*found.buffers, Buffer("xa", (m, b_pitch), gemm.dtype, Role.SCRATCH)),
            decision=f"{main}; before it xA, {first.tiling}",
        )
    buffers, prepare = _prepared(case, main, b_pitch) if packed else ((), ())
    return replace(found, buffers=found.buffers + buffers, prepare=prepare)


VARIANT = Variant(
    "fused_wgmma",
    "lora/fused_wgmma.cu",
    program,
    PARAMETERS,
    (
        {"weights": LAYOUTS, "stages": ["auto", 4]},
        {"schedule": "data_parallel", "cluster": ["1x1", "1x2"], "tile_n": ["auto", 32, 112]},
        {"weights": LAYOUTS, "splits": [2, 3, 4], "exchange": "cluster", "tile_n": [64, 112, 128]},
    ),
    series=("weights",),
    decided=decided,
    only_arch="sm_90a",
    takes=takes,
)
