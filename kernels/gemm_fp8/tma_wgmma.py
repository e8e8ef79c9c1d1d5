"""The launches of tma_wgmma.cu."""

from dataclasses import replace

from ridgepoint.spec.arguments import Struct, TensorMap
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Program
from ridgepoint.spec.variant import Variant

from ..gemm_pipeline.heuristic import ranked_tilings
from ..gemm_pipeline.instances import Family
from ..gemm_pipeline.parameters import LAYOUTS, PACKING, parameters
from ..gemm_pipeline.pipeline import first_that_fits
from ..gemm_pipeline.tiling import Gemm, Tiling
from .problem import problem, sizes

FAMILY = Family("tma_wgmma", item_bytes=1)


class Maps(Struct):
    w: TensorMap
    x: TensorMap
    x_scale: TensorMap


def program(case: Case, params: Params, card: Card) -> Program:
    case.require_multiple(16, "N", "K")
    m, n, k = sizes(case)
    has_scales = case.options["scaling"] == "block"

    def scale_bytes(tiling: Tiling, stages: int) -> int:
        return stages * 4 * max(32, tiling.tile_m) if has_scales else 0  # kStageScales

    ranked = ranked_tilings(
        Gemm(m, n, k, str(case.options["w_dtype"]), FAMILY.tall_tiles), params, card
    )
    pipeline = first_that_fits(ranked, params, card, scale_bytes)
    x = pipeline.x_map("x")
    scales = TensorMap("x_scale", (1, pipeline.tiling.tile_m), swizzle_bytes=0)
    maps = Maps(w=pipeline.weights_map("w"), x=x, x_scale=scales if has_scales else x)
    return replace(pipeline.program(FAMILY, problem(case), maps), prepare=pipeline.packing("w"))


VARIANT = Variant(
    "tma_wgmma",
    "gemm_fp8/tma_wgmma.cu",
    program,
    parameters(FAMILY, fewest_stages=1),
    (
        {"weights": LAYOUTS, "stages": ["auto", 3, 4, 6], "tile_n": ["auto", 112, 128]},
        {"weights": LAYOUTS, "in_flight": [3, 6, 32], "tile_n": [112, 128]},
        {"weights": LAYOUTS, "cluster": ["1x1", "1x2"], "tile_n": 128},
        {"weights": LAYOUTS, "cache_hint": "none", "stages": ["auto", 4], "tile_n": ["auto", 128]},
        {"weights": LAYOUTS, "head_start": [0, 4], "stages": ["auto", 4], "tile_n": 128},
        {"l2_promotion": 128},
    ),
    series=("weights",),
    packing=PACKING,
    instances=FAMILY.definitions,
    only_arch="sm_90a",
)
