"""The launches of tma_wgmma.cu."""

from dataclasses import replace

from ridgepoint.plan.card import Card
from ridgepoint.plan.launch import Pointer, Program, require, round_up
from ridgepoint.plan.operation import Case, Params, Variant

from ..common.heuristic import ranked_tilings
from ..common.pipeline import decided, first_that_fits, parameters
from ..common.tiling import Gemm, divisor
from .problem import sizes

TALL_TILES = ((128, 256), (128, 128), (128, 192), (128, 64))


def takes(options: Params, params: Params) -> None:
    require(options["layout"] == "nt", "needs the layout nt")


def program(case: Case, params: Params, card: Card) -> Program:
    case.require_multiple(8, "N", "K")
    m, n, k, batch = sizes(case)
    ranked = ranked_tilings(
        Gemm(batch * m, n, k, str(case.options["dtype"]), TALL_TILES), params, card
    )
    if batch > 1:
        require(params["weights"] == "row_major", "needs row-major weights for a batch")
        require(batch * n + 1024 < 2**31, "needs the rows of all weights to count in 31 bits")
        ranked = [tiling for tiling in ranked if m % (tiling.tile_m * tiling.share[0]) == 0]
        require(bool(ranked), "needs M to be a multiple of the tile's height for a batch")
    pipeline = first_that_fits(ranked, params, card)
    tiling = pipeline.tiling
    tiles_of_a_batch = round_up(m, tiling.tile_m * tiling.share[0]) // tiling.tile_m
    job = (Pointer("y"), batch * m, n, divisor(tiles_of_a_batch))
    found = pipeline.program("tma_wgmma", job, (pipeline.weights_map("w"), pipeline.x_map("x")))
    return replace(found, prepare=pipeline.packing("w"))


VARIANT = Variant(
    "tma_wgmma",
    "gemm/tma_wgmma.cu",
    program,
    parameters(TALL_TILES, fewest_stages=2),
    (
        {},
        {
            "schedule": "data_parallel",
            "tile_m": 128,
            "tile_n": [128, 256],
            "cluster": ["1x1", "1x2", "2x1"],
        },
    ),
    series=("weights",),
    decided=decided,
    only_arch="sm_90a",
    takes=takes,
)
