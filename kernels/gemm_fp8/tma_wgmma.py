"""The launches of tma_wgmma.cu."""

from dataclasses import replace

from ridgepoint.plan.card import Card
from ridgepoint.plan.launch import Program, TensorMap
from ridgepoint.plan.operation import Case, Params, Variant

from ..common.heuristic import ranked_tilings
from ..common.pipeline import LAYOUTS, decided, first_that_fits, parameters
from ..common.tiling import Gemm, Tiling
from .problem import problem, sizes

TALL_TILES = ((128, 128), (128, 64), (128, 96), (128, 144), (128, 160), (128, 192), (256, 128))


def program(case: Case, params: Params, card: Card) -> Program:
    case.require_multiple(16, "N", "K")
    m, n, k = sizes(case)
    has_scales = case.options["scaling"] == "block"

    def scale_bytes(tiling: Tiling, stages: int) -> int:
        return stages * 4 * max(32, tiling.tile_m) * has_scales  # kStageScales

    ranked = ranked_tilings(Gemm(m, n, k, str(case.options["w_dtype"]), TALL_TILES), params, card)
    pipeline = first_that_fits(ranked, params, card, scale_bytes)
    x, scales = (
        pipeline.x_map("x"),
        TensorMap("x_scale", (1, pipeline.tiling.tile_m), swizzle_bytes=0),
    )
    maps = (pipeline.weights_map("w"), x, scales if has_scales else x)
    return replace(
        pipeline.program("tma_wgmma", problem(case), maps), prepare=pipeline.packing("w")
    )


VARIANT = Variant(
    "tma_wgmma",
    "gemm_fp8/tma_wgmma.cu",
    program,
    parameters(TALL_TILES, fewest_stages=1),
    (
        {"weights": LAYOUTS, "stages": ["auto", 3, 4, 6], "tile_n": ["auto", 112, 128]},
        {"weights": LAYOUTS, "in_flight": [3, 6, 32], "tile_n": [112, 128]},
        {"weights": LAYOUTS, "cluster": ["1x1", "1x2"], "tile_n": 128},
        {"weights": LAYOUTS, "cache_hint": "none"},
        {"weights": LAYOUTS, "head_start": [0, 4], "stages": ["auto", 4], "tile_n": 128},
        {"l2_promotion": 128},
    ),
    series=("weights",),
    decided=decided,
    only_arch="sm_90a",
)
