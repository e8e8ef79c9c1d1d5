"""The launches of fused_wgmma.cu."""

import math
from dataclasses import replace

from ridgepoint.errors import require
from ridgepoint.spec.arguments import NoMap, Pointer, Struct, TensorMap
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Launch, Program, ceil_div, round_up
from ridgepoint.spec.site import Site
from ridgepoint.spec.variant import Variant

from ..common import bias
from ..gemm_pipeline.instances import LOW_TILES_M, Family, parameters
from ..gemm_pipeline.model import estimated_us, heuristic_for
from ..gemm_pipeline.pipeline import STRIP_ROWS, Pipeline, pipeline_for, waiting
from ..gemm_pipeline.structs import Output
from ..gemm_pipeline.tiling import Gemm, Size, Tiling, pick
from ..gemm_pipeline.tuning import LAYOUTS, Tuning
from .problem import problem, sizes

LARGEST_RANK = 128
# Three warpgroups have room for 64 weight rows beside A's.
FAMILY = Family("fused_wgmma", "accumulating", most_rows=192, tall_widths=(128, 256))
PARAMETERS = parameters(FAMILY, fewest_stages=2)
LAUNCH_US = 2.5  # What a further launch costs before it moves any bytes.


class Arguments(Struct):
    y: Output
    b: Pointer | None
    b_pitch: int
    groups: int
    scale: float
    alpha: float
    bias: Pointer | None


class Maps(Struct):
    w: TensorMap
    x: TensorMap
    a: TensorMap | NoMap = NoMap()
    b: TensorMap | NoMap = NoMap()
    xa: TensorMap | NoMap = NoMap()
    y: NoMap = NoMap()


def instances(params: Params) -> list[str]:
    """A tall tile also needs the low ones, for the launch that computes x A."""
    chosen = FAMILY.definitions(params)
    low = [
        line
        for tile_m in LOW_TILES_M
        for line in FAMILY.definitions({"tile_m": tile_m, "tile_n": "auto"})
    ]
    return chosen if set(chosen) <= set(low) else list({*chosen, *low})


def takes(options: Params, params: Params) -> None:
    require(options["dtype"] != "fp32", "needs bf16 or fp16: the tensor cores have no true FP32")
    as_stored = params["weights"] == "row_major"
    require(options["layout"] == "nt" or not as_stored, "needs the layout nt, or packed weights")


def _needs_no_workspace(tiling: Tiling) -> Size:
    return pick(tiling.in_cluster | (tiling.pieces == 0), 0, math.inf)


def _x_times_a(gemm: Gemm, rank: int, site: Site, card: Card) -> Pipeline:
    """The launch that computes x A for a tall tile. It may not use the workspace, which the main
    launch needs."""
    product = Gemm(gemm.m, rank, gemm.k, gemm.dtype, gemm.loop, ())
    site = waiting(Site()) if site.may_change("a") else Site()
    return pipeline_for(product, Tuning(), site, card, _needs_no_workspace)


def _prepared(
    case: Case, pipeline: Pipeline, b_pitch: int
) -> tuple[tuple[Buffer, ...], tuple[Launch, ...]]:
    """The buffers and launches that pack the weights. They also copy A and B into rows that TMA
    can read."""
    _, n, k, r = sizes(case)
    given, to = problem(case), Pointer(pipeline.packed_name)
    grid = pipeline.packing_grid(pipeline.tiling.gemm.n)
    launches = [Launch("pack_weights", grid, (128,), (given.w, to, STRIP_ROWS))]
    buffers = []
    for name, factor, shape in (("a", given.a, (r, k)), ("b", given.b, (n, b_pitch))):
        buffers.append(
            buffer := Buffer(f"{name}_rows", shape, str(case.options["dtype"]), Role.CONSTANT)
        )
        arguments = (factor, Pointer(buffer.name), shape[1])
        launches.append(Launch("to_rows", (ceil_div(buffer.count, 256),), (256,), arguments))
    return tuple(buffers), tuple(launches)


def program(case: Case, params: Params, card: Card) -> Program:
    case.require_multiple(8, "N", "K")
    case.require_pitches(8, "x", "y")
    m, n, k, r = sizes(case)
    require(r <= LARGEST_RANK, f"needs R to be at most {LARGEST_RANK}")
    tuning = Tuning.of(params)
    alpha, packed = float(case.options["alpha"]), params["weights"] == "packed"
    a, b, b_pitch = ("a_rows", "b_rows", round_up(r, 8)) if packed else ("a", "b", r)
    # A tall tile loads B through TMA, which needs rows that are multiples of 16 bytes.
    tall_tiles = FAMILY.tall_tiles(tuning) if b_pitch % 8 == 0 else ()
    gemm = Gemm(
        m,
        n,
        k,
        str(case.options["dtype"]),
        FAMILY.loop,
        tall_tiles,
        round_up(r, 16),
        FAMILY.most_rows,
        ceil_div(r, 64),
    )
    first = _x_times_a(gemm, round_up(r, 8), case.site, card)
    first_us = LAUNCH_US + estimated_us(first.tiling, heuristic_for(card))
    main = pipeline_for(
        gemm, tuning, case.site, card, lambda tiling: pick(tiling.is_low, 0, first_us)
    )
    main = replace(main, packed_name=f"w_packed_from_{case.options['layout']}")
    if not main.tiling.is_low and case.site.may_change("b"):  # Its weights go on into B.
        main = replace(main, site=waiting(main.site))

    x = main.x_map("x")
    # The kernel prefetches this map even for packed weights, so it must be valid.
    w = x if packed else main.weights_map("w")
    arguments = Arguments(
        y=Output(values=Pointer("y"), m=m, n=n, pitch=case.pitch("y", n)),
        b=Pointer(b),
        b_pitch=b_pitch,
        groups=gemm.extra_rows // 16,
        scale=1,
        alpha=alpha,
        bias=bias.pointer(case),
    )
    if main.tiling.is_low:
        a_map = TensorMap(a, (gemm.extra_rows, gemm.tile_k))
        found = main.program(FAMILY, arguments, Maps(w=w, x=x, a=a_map))
    else:
        maps = Maps(w=w, x=x, b=main.weights_map(b), xa=main.x_map("xa"))
        found = main.program(FAMILY, arguments, maps)
        xa = Output(values=Pointer("xa"), m=m, n=b_pitch, pitch=b_pitch)
        arguments = Arguments(y=xa, b=None, b_pitch=0, groups=0, scale=alpha, alpha=0, bias=None)
        maps = Maps(w=first.weights_map(a), x=first.x_map("x"))
        before = first.program(FAMILY, arguments, maps)
        label = f"{found.decision.label}; before it xA, {first.tiling}"
        found = replace(
            found,
            steps=before.steps + found.steps,
            buffers=(*found.buffers, Buffer("xa", (m, b_pitch), gemm.dtype, Role.SCRATCH)),
            decision=replace(found.decision, label=label),
            read_early=frozenset("wab") - frozenset(case.site.changing),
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
        {"weights": LAYOUTS, "cache_hint": "none"},
        {"schedule": "data_parallel", "cluster": ["1x1", "1x2"], "tile_n": ["auto", 32, 112]},
        {"weights": LAYOUTS, "splits": [2, 3, 4], "exchange": "cluster", "tile_n": [64, 112, 128]},
    ),
    series=("weights",),
    serves_ranges=True,
    instances=instances,
    only_arch="sm_90a",
    takes=takes,
)
