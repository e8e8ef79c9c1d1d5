"""The launches of tma_wgmma.cu."""

from dataclasses import replace

from ridgepoint.errors import require
from ridgepoint.spec.arguments import NoMap, Pointer
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Launch, Program
from ridgepoint.spec.variant import Variant

from ..common import epilogue, stack
from ..gemm.tma_wgmma import Maps
from ..gemm_pipeline.instances import Family, parameters
from ..gemm_pipeline.padding import Padding
from ..gemm_pipeline.pipeline import pipeline_for, waiting
from ..gemm_pipeline.tiling import Gemm
from ..gemm_pipeline.tuning import Tuning, auto
from .problem import Weights, matrices, operands, problem, sizes

# The weights have to be the first operand, so no tile is tall. 160 rows fill the registers.
HEIGHTS = (16, 32, 64, 80, 96, 128, 160)
FAMILY = Family("tma_wgmma", "accumulating", tall_widths=(), low_heights=HEIGHTS)
STEP_DEPTH = 128  # kStepDepth
FIXED = {"weights": "packed", "l2_promotion": 256}


def row_bytes(options: Params) -> int:
    """A sixteenth of the size of Fragments."""
    return STEP_DEPTH // 2 + STEP_DEPTH // int(options["group"]) * (
        3 if options["zero_points"] else 2
    )


def gemm_with(m: int, n: int, k: int, options: Params) -> Gemm:
    dtype, each_row = str(options["dtype"]), row_bytes(options)
    return Gemm(m, n, k, dtype, FAMILY.loop, (), row_bytes=each_row, x_boxes=2, low_heights=HEIGHTS)


def gemm_of(case: Case, params: Params) -> Gemm:
    gemm, rows = gemm_with(*sizes(case), case.options), stack.rows(case)
    if len(rows) == 1:
        return gemm
    if halves := epilogue.is_gated(case.options):
        is_plain = not (case.options["has_bias"] or case.options["has_residual"])
        require(is_plain, "needs one matrix for swiglu with a bias or a residual")
        case.require_multiple(16, "N")
    return replace(gemm, stack=rows, halves=halves)


def program(case: Case, given: Params, card: Card) -> Program:
    params, (x, *_, y) = {**given, **FIXED}, case.with_pitches(operands(case))
    if params["blocks_per_sm"] == "auto" and params["stages"] != "auto":
        params["blocks_per_sm"] = 1
    packed_too = (name + suffix for name in ("scales", "zeros") for suffix in stack.SUFFIXES)
    site = waiting(case.site) if case.site.may_change(*packed_too) else case.site
    pipeline = pipeline_for(gemm_of(case, params), Tuning.of(params), site, card)
    padding, unpacked = Padding((x, y)), problem(case)
    x_map, y = pipeline.x_map(padding["x"].name), padding["y"]
    packed = [Pointer(buffer.name) for buffer in pipeline.packed]
    second, third, *_ = *(Weights(nibbles=each) for each in packed[1:]), Weights(), Weights()
    arguments = replace(
        unpacked,
        w=Weights(n=unpacked.w.n, k=unpacked.w.k),
        second=second,
        third=third,
        y=Pointer(y.name),
        y_pitch=y.row_pitch,
    )
    found = pipeline.program(FAMILY, arguments, Maps(w=NoMap(), x=x_map, y=NoMap()))
    packings = tuple(
        Launch("pack_weights", pipeline.packing_grid(matrix.n), (32,), (matrix, to))
        for matrix, to in zip(matrices(case), packed, strict=True)
    )
    return padding.around(replace(found, prepare=packings))


VARIANT = Variant(
    "tma_wgmma",
    "gemm_w4/tma_wgmma.cu",
    program,
    {name: p for name, p in parameters(FAMILY, fewest_stages=2).items() if name not in FIXED}
    | {"blocks_per_sm": auto(1, 2)},
    (
        {"in_flight": ["auto", 4]},
        {"stages": 7, "tile_n": ["auto", 112, 128]},
        {"blocks_per_sm": 2, "tile_n": [64, 112, 128]},
        {"blocks_per_sm": 2, "splits": 4, "tile_n": [64, 128], "exchange": "workspace"},
        {"blocks_per_sm": 1, "splits": 2, "tile_n": 64, "exchange": "cluster"},
        {"splits": 4, "tile_n": 128, "exchange": "workspace", "stages": 7},
        {"head_start": 4, "in_flight": [8, 16]},
        {"cache_hint": "none"},
    ),
    serves_ranges=True,
    instances=FAMILY.definitions,
    only_arch="sm_90a",
)
