"""The launches of fused_wgmma.cu."""

from dataclasses import replace
from functools import cache

from ridgepoint.errors import require
from ridgepoint.spec.arguments import Pointer, Struct, TensorMap
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Launch, Program, ceil_div, round_up
from ridgepoint.spec.variant import Variant

from ..gemm_pipeline.heuristic import estimated_us, ranked_tilings
from ..gemm_pipeline.instances import LOW_TILES_M, Family
from ..gemm_pipeline.parameters import LAYOUTS, PACKING, parameters
from ..gemm_pipeline.pipeline import Pipeline, first_that_fits
from ..gemm_pipeline.structs import Output
from ..gemm_pipeline.tiling import Gemm
from .problem import problem, sizes

LARGEST_RANK = 128
# Three warpgroups have room for 64 weight rows beside A's.
FAMILY = Family("fused_wgmma", item_bytes=2, most_rows=192, tall_widths=(128, 256))
PARAMETERS = parameters(FAMILY, fewest_stages=2)
LAUNCH_US = 2.5  # What a further launch costs before it moves any bytes.


class Arguments(Struct):
    y: Output
    b: Pointer | None
    b_pitch: int
    groups: int
    scale: float
    alpha: float


class Maps(Struct):
    w: TensorMap
    x: TensorMap
    a: TensorMap
    b: TensorMap
    xa: TensorMap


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


@cache
def _x_times_a(gemm: Gemm, rank: int, card: Card) -> Pipeline:
    """The launch that computes x A for a tall tile. It may not use the workspace, which the main
    launch needs."""
    params = {name: parameter.default for name, parameter in PARAMETERS.items()}
    ranked = ranked_tilings(Gemm(gemm.m, rank, gemm.k, gemm.dtype, ()), params, card)
    return first_that_fits([t for t in ranked if t.in_cluster or not t.pieces], params, card)


def _prepared(
    case: Case, pipeline: Pipeline, b_pitch: int
) -> tuple[tuple[Buffer, ...], tuple[Launch, ...]]:
    """The buffers and launches that pack the weights. They also copy A and B into rows that TMA
    can read."""
    _, n, k, r = sizes(case)
    (w,), given = pipeline.packed, problem(case)
    launches = [Launch("pack_weights", w.shape[:1], (128,), (given.w, Pointer(w.name), w.shape[1]))]
    buffers = []
    for name, factor, shape in (("a", given.a, (r, k)), ("b", given.b, (n, b_pitch))):
        buffers.append(buffer := Buffer(f"{name}_rows", shape, w.dtype, Role.CONSTANT))
        arguments = (factor, Pointer(buffer.name), shape[1])
        launches.append(Launch("to_rows", (ceil_div(buffer.count, 256),), (256,), arguments))
    return tuple(buffers), tuple(launches)


def program(case: Case, params: Params, card: Card) -> Program:
    case.require_multiple(8, "N", "K")
    m, n, k, r = sizes(case)
    require(r <= LARGEST_RANK, f"needs R to be at most {LARGEST_RANK}")
    alpha, packed = float(case.options["alpha"]), params["weights"] == "packed"
    a, b, b_pitch = ("a_rows", "b_rows", round_up(r, 8)) if packed else ("a", "b", r)
    # A tall tile loads B through TMA, which needs rows that are multiples of 16 bytes.
    tall_tiles = FAMILY.tall_tiles if b_pitch % 8 == 0 else ()
    gemm = Gemm(
        m,
        n,
        k,
        str(case.options["dtype"]),
        tall_tiles,
        round_up(r, 16),
        FAMILY.most_rows,
        ceil_div(r, 64),
    )
    first = _x_times_a(gemm, round_up(r, 8), card)
    first_us = LAUNCH_US + estimated_us(first.tiling)
    ranked = ranked_tilings(gemm, params, card)
    ranked.sort(key=lambda tiling: estimated_us(tiling) + (0 if tiling.transposed else first_us))
    main = first_that_fits(ranked, params, card)

    x = main.x_map("x")
    w = x if packed else main.weights_map("w")  # A map that is not used still has to be valid.
    y, groups = Output(values=Pointer("y"), m=m, n=n), gemm.extra_rows // 16
    arguments = Arguments(y=y, b=Pointer(b), b_pitch=b_pitch, groups=groups, scale=1, alpha=alpha)
    if main.tiling.transposed:
        a_map = TensorMap(a, (gemm.extra_rows, gemm.tile_k))
        found = main.program(FAMILY, arguments, Maps(w=w, x=x, a=a_map, b=x, xa=x))
    else:
        maps = Maps(w=w, x=x, a=x, b=main.weights_map(b), xa=main.x_map("xa"))
        found = main.program(FAMILY, arguments, maps)
        xa, x = Output(values=Pointer("xa"), m=m, n=b_pitch), first.x_map("x")
        arguments = Arguments(y=xa, b=None, b_pitch=0, groups=0, scale=alpha, alpha=0)
        before = first.program(FAMILY, arguments, Maps(w=first.weights_map(a), x=x, a=x, b=x, xa=x))
        label = f"{found.decision.label}; before it xA, {first.tiling}"
        found = replace(
            found,
            steps=before.steps + found.steps,
            buffers=(*found.buffers, Buffer("xa", (m, b_pitch), gemm.dtype, Role.SCRATCH)),
            decision=replace(found.decision, label=label),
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
    packing=PACKING,
    instances=instances,
    only_arch="sm_90a",
    takes=takes,
)
