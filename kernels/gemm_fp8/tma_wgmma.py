"""Tunables and launches of tma_wgmma.cu."""

from ridgepoint.plan.buffers import Buffer, Role
from ridgepoint.plan.card import Card
from ridgepoint.plan.floor import CACHE_HINT
from ridgepoint.plan.launch import (
    Launch,
    Pointer,
    Program,
    TensorMap,
    ceil_div,
    round_up,
)
from ridgepoint.plan.operation import Case, Parameter, Params, Variant

from .problem import problem, require_multiple, sizes

LAYOUTS = ("row_major", "packed")
TILES_M = (16, 32, 64, 128)
TILES_N = tuple(range(16, 129, 16))
TILE_K = 128  # kSwizzleBytes
STAGING_PITCH = 144  # kStagingPitch


def tile(case: Case, params: Params, card: Card) -> tuple[int, int]:
    """`auto` is the lowest tile that covers M, and the narrowest that needs no extra wave."""
    m, n, _ = sizes(case)
    tile_m, tile_n = params["tile_m"], params["tile_n"]
    if tile_m == "auto":
        tile_m = next((rows for rows in TILES_M if rows >= m), TILES_M[-1])
    if tile_n == "auto":
        blocks = max(1, card.multiprocessors // ceil_div(m, tile_m))
        waves = ceil_div(n, blocks * TILES_N[-1])
        tile_n = round_up(ceil_div(n, blocks * waves), TILES_N[0])
    return tile_m, tile_n


def packing(case: Case, tile_n: int) -> tuple[Buffer, Launch]:
    _, n, k = sizes(case)
    stages = ceil_div(n, tile_n) * ceil_div(k, TILE_K)
    packed = Buffer("w_packed", (stages, tile_n, TILE_K), "e4m3", Role.CONSTANT)
    arguments = (Pointer("w"), Pointer(packed.name), n, k, tile_n)
    return packed, Launch("pack_weights", (stages,), (128,), arguments)


def program(case: Case, params: Params, card: Card) -> Program:
    require_multiple(case, 16, "N", "K")
    m, n, _ = sizes(case)
    tile_m, tile_n = tile(case, params, card)
    stages, packed = params["stages"], params["weights"] == "packed"
    warpgroups = ceil_div(tile_n, 64)
    stage_bytes = (64 * warpgroups + tile_m) * TILE_K + 16  # With its two barriers.
    blocks_m = min(ceil_div(m, tile_m), card.multiprocessors)
    blocks_n = min(ceil_div(n, tile_n), card.multiprocessors // blocks_m)

    buffer, prepare = packing(case, tile_n)
    tuning = (
        *(tile_n, stages, packed, params["cache_hint"] == "evict_first"),
        params["release_steps"],
    )
    launch = Launch(
        f"tma_wgmma_m{tile_m}",
        (blocks_n, blocks_m),
        (128 * warpgroups + 64,),
        (
            TensorMap("w", (tile_n, TILE_K), l2_promotion_bytes=params["l2_promotion"]),
            TensorMap("x", (tile_m, TILE_K)),
            problem(case, buffer.name if packed else "w"),
            tuning,
        ),
        shared_bytes=stages * stage_bytes + warpgroups * tile_m * STAGING_PITCH,
        chainable=True,
    )
    return Program((launch,), (buffer,), (prepare,)) if packed else Program((launch,))


VARIANT = Variant(
    "tma_wgmma",
    "gemm_fp8/tma_wgmma.cu",
    program,
    {
        "weights": Parameter("row_major", LAYOUTS),
        "stages": Parameter(4, minimum=1),
        "tile_m": Parameter("auto", ("auto", *TILES_M)),
        "tile_n": Parameter("auto", ("auto", *TILES_N)),
        "l2_promotion": Parameter(256, (128, 256)),
        "cache_hint": CACHE_HINT,
        "release_steps": Parameter(4, minimum=0),
    },
    (
        {"weights": LAYOUTS, "stages": [3, 4, 6, 8], "tile_n": ["auto", 128]},
        {"weights": LAYOUTS, "stages": 8, "tile_n": ["auto", 128], "release_steps": [0, 32]},
        {"weights": LAYOUTS, "stages": 11, "tile_n": 128},
        {"weights": LAYOUTS, "stages": [4, 8], "tile_n": 128, "cache_hint": "none"},
        {"stages": [4, 8], "l2_promotion": 128},
    ),
    series=("weights",),
    only_arch="sm_90a",
)
