"""The launches of tma_wgmma.cu."""

from dataclasses import replace

from ridgepoint.errors import require
from ridgepoint.spec.arguments import NoMap, Pointer, Struct, TensorMap
from ridgepoint.spec.buffers import Buffer
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Program
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.variant import Variant

from ..common import epilogue, stack
from ..common.scales import SCALE_BLOCK
from ..gemm_pipeline.instances import Family, parameters
from ..gemm_pipeline.padding import Padding
from ..gemm_pipeline.pipeline import block_scale_bytes, pipeline_for, waiting
from ..gemm_pipeline.quantising_store import quantising
from ..gemm_pipeline.tiling import Gemm
from ..gemm_pipeline.tuning import FOR_LARGE_SHAPES, LAYOUTS, Tuning
from .problem import finds_scales, operands, problem, sizes

# For each value of `accumulation`.
FAMILIES = {"fp32": Family("tma_wgmma", "promoting"), "fast": Family("tma_wgmma", "accumulating")}


class Maps(Struct):
    w: TensorMap
    x: TensorMap
    x_scale: TensorMap | NoMap
    y: TensorMap | NoMap


class StackedMaps(Maps):
    w_2: TensorMap
    w_3: TensorMap


def takes(options: Params, params: Params) -> None:
    if params["weights"] == "packed":
        stack.require_one_matrix(options)
    if params["accumulation"] == "fast":
        require(options["scaling"] != "block", "block scaling has no fast accumulation")
        require(params["stages"] != 1, "needs two stages or more for fast accumulation")
    else:
        require(params["consumers"] != "ping_pong", "needs fast accumulation for ping_pong")
    by_tma = params["store"] == "tma"
    require(not (by_tma and options["out_dtype"] == "e4m3"), "needs 16-bit output to store by TMA")
    require(not (by_tma and epilogue.is_gated(options)), "needs the store direct for swiglu")


def gemm_of(case: Case, params: Params) -> Gemm:
    family = FAMILIES[params["accumulation"]]
    suits_tma = case.options["out_dtype"] != "e4m3" and not epilogue.is_gated(case.options)
    # In a wide tile a thread would need a block scale for every fourth row of x. Reading those from
    # shared memory in each step makes it slower than a tall tile.
    takes_wide = case.options["scaling"] != "block" and not finds_scales(case.options)
    tiles = family.tall_tiles(Tuning.of(params), suits_tma, takes_wide)
    if case.options["w_scaling"] == "interleaved":  # See block_scales.cuh.
        tiles = tuple(tile for tile in tiles if tile.tile_n in (64, 128))
    rows = stack.rows(case)
    if case.options["scaling"] == "block" and any(each % SCALE_BLOCK for each in rows[:-1]):
        tiles = tuple(tile for tile in tiles if tile.tile_n == 64)  # No other keeps to one block.
    return Gemm(
        *sizes(case), str(case.options["w_dtype"]), family.loop, tiles, stack=rows[:-1] and rows
    )


def program(case: Case, params: Params, card: Card) -> Program:
    has_scales, is_packed = case.options["scaling"] == "block", params["weights"] == "packed"
    given = {operand.name: operand for operand in case.with_pitches(operands(case))}
    x, w, x_scale, y = (given[name] for name in ("x", "w", "x_scale", "y"))
    padding = Padding((x, y, *([] if is_packed else [w]), *([x_scale] if has_scales else [])))
    pipeline = pipeline_for(
        gemm_of(case, params),
        Tuning.of(params),
        waiting(case.site) if padding.copies("w") else case.site,
        card,
        extra_bytes=block_scale_bytes if has_scales else lambda *_: 0,
    )
    x_map, y, box = pipeline.x_map(padding["x"].name), padding["y"], (1, pipeline.tiling.tile_m)
    maps = Maps(
        # The kernel prefetches this map even for packed weights, so it must be valid.
        w=x_map if is_packed else pipeline.weights_map(padding["w"].name),
        x=x_map,
        x_scale=TensorMap(padding["x_scale"].name, box, 0) if has_scales else NoMap(),
        y=pipeline.y_map(y.name),
    )
    if later := [f"w{suffix}" for suffix in stack.SUFFIXES[1:] if f"w{suffix}" in given]:
        require(not padding.copies("w"), "needs K to be a multiple of 16 for several matrices")
        w_2, w_3 = (pipeline.weights_map(name) for name in (later[0], later[-1]))
        maps = StackedMaps(**vars(maps), w_2=w_2, w_3=w_3)
    arguments = problem(case)
    if padding.copies("y"):
        arguments = replace(arguments, y=Pointer(y.name), y_pitch=y.row_pitch)
    workspace: tuple[Buffer, ...] = ()
    if finds_scales(case.options):
        groups, workspace = quantising(case.shape["M"], case.shape["N"], "y_scale")
        arguments = replace(arguments, groups=groups)
    found = pipeline.program(FAMILIES[params["accumulation"]], arguments, maps, w)
    accuracy = "fast" if params["accumulation"] == "fast" else "standard"
    return padding.around(replace(found, buffers=found.buffers + workspace, accuracy=accuracy))


VARIANT = Variant(
    "tma_wgmma",
    "gemm_fp8/tma_wgmma.cu",
    program,
    parameters(*FAMILIES.values(), fewest_stages=1)
    | FOR_LARGE_SHAPES
    | {"accumulation": Parameter("fp32", tuple(FAMILIES), compile_time=True)},
    (
        {"weights": LAYOUTS, "stages": ["auto", 3, 4, 6], "tile_n": ["auto", 112, 128]},
        {"weights": LAYOUTS, "in_flight": [3, 6, 32], "tile_n": [112, 128]},
        {"weights": LAYOUTS, "cluster": ["1x1", "1x2"], "tile_n": 128},
        {"weights": LAYOUTS, "cache_hint": "none", "stages": ["auto", 4], "tile_n": ["auto", 128]},
        {"weights": LAYOUTS, "head_start": [0, 4], "stages": ["auto", 4], "tile_n": 128},
        {"l2_promotion": 128},
    ),
    series=("weights",),
    opt_ins=("accumulation",),
    serves_ranges=True,
    instances=lambda params: FAMILIES[params["accumulation"]].definitions(params),
    takes=takes,
    only_arch="sm_90a",
)
