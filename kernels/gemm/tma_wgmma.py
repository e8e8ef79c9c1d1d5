"""The launches of tma_wgmma.cu."""

from dataclasses import replace

from ridgepoint.errors import require
from ridgepoint.spec.arguments import Pointer, Struct, TensorMap
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Program, round_up
from ridgepoint.spec.variant import Variant

from ..gemm_pipeline.heuristic import ranked_tilings
from ..gemm_pipeline.instances import Family
from ..gemm_pipeline.parameters import PACKING, parameters
from ..gemm_pipeline.pipeline import first_that_fits
from ..gemm_pipeline.structs import Divisor, Output, divisor
from ..gemm_pipeline.tiling import Gemm
from .problem import sizes

FAMILY = Family("tma_wgmma", item_bytes=2)


class Arguments(Struct):
    y: Output
    tiles_of_a_batch: Divisor


class Maps(Struct):
    w: TensorMap
    x: TensorMap


def takes(options: Params, params: Params) -> None:
    require(options["layout"] == "nt", "needs the layout nt")


def program(case: Case, params: Params, card: Card) -> Program:
    case.require_multiple(8, "N", "K")
    m, n, k, batch = sizes(case)
    ranked = ranked_tilings(
        Gemm(batch * m, n, k, str(case.options["dtype"]), FAMILY.tall_tiles), params, card
    )
    if batch > 1:
        require(params["weights"] == "row_major", "needs row-major weights for a batch")
        require(batch * n + 1024 < 2**31, "needs the rows of all weights to count in 31 bits")
        ranked = [tiling for tiling in ranked if m % (tiling.tile_m * tiling.share[0]) == 0]
        require(bool(ranked), "needs M to be a multiple of the tile's height for a batch")
    pipeline = first_that_fits(ranked, params, card)
    tiling = pipeline.tiling
    tiles_of_a_batch = round_up(m, tiling.tile_m * tiling.share[0]) // tiling.tile_m
    y = Output(values=Pointer("y"), m=batch * m, n=n)
    arguments = Arguments(y=y, tiles_of_a_batch=divisor(tiles_of_a_batch))
    maps = Maps(w=pipeline.weights_map("w"), x=pipeline.x_map("x"))
    found = pipeline.program(FAMILY, arguments, maps)
    return replace(found, prepare=pipeline.packing("w"))


VARIANT = Variant(
    "tma_wgmma",
    "gemm/tma_wgmma.cu",
    program,
    parameters(FAMILY, fewest_stages=2),
    (
        {},
        {
            "schedule": "data_parallel",
            "tile_m": 128,
            "tile_n": [128, 256],
            "cluster": ["1x1", "1x2", "2x1"],
            "group_m": [8, 4, 1],  # With a short K, the order of the writes decides the time.
        },
    ),
    series=("weights",),
    packing=PACKING,
    instances=FAMILY.definitions,
    only_arch="sm_90a",
    takes=takes,
)
