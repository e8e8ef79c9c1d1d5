"""Tunables and launches of tma_wgmma.cu. docs/gemm_fp8.md explains each parameter."""

import itertools

from ridgepoint.plan.buffers import Buffer, Role
from ridgepoint.plan.card import Card
from ridgepoint.plan.launch import (
    Argument,
    Int64,
    Launch,
    Memset,
    Pointer,
    Program,
    TensorMap,
    ceil_div,
)
from ridgepoint.plan.operation import Case, Parameter, Params, Variant

from .heuristic import CLUSTERS, TILES_M, TILES_N, ranked_tilings
from .problem import problem, require_multiple, sizes
from .tiling import SLAB_ROWS, TILE_K, Tiling, divisor

LAYOUTS = ("row_major", "packed")
STAGING_PITCH = 144  # kStagingPitch
IN_SLOTS, ATOMIC, IN_CLUSTER = range(3)  # Reduction
FEWEST_STAGES, MOST_STAGES = 3, 32  # Where `stages` is auto.
BYTES_IN_FLIGHT = 64 << 10  # Of weights, for each block: enough to cover memory's latency.


def shared_memory(case: Case, tiling: Tiling, stages: int) -> tuple[tuple[int, ...], int]:
    """The offsets that end the Plan struct, and the total."""
    warpgroups = tiling.consumer_warps // 4
    x_offset = warpgroups * SLAB_ROWS * TILE_K
    stage_bytes = x_offset + tiling.tile_m * TILE_K
    inboxes = ceil_div(tiling.consumer_warps, tiling.splits) * (tiling.splits - 1)
    *offsets, total = itertools.accumulate(
        (
            stages * stage_bytes,
            stages * 4 * max(32, tiling.tile_m) * (case.options["scaling"] == "block"),
            warpgroups * min(tiling.tile_m, SLAB_ROWS) * STAGING_PITCH,
            inboxes * tiling.warp_sum_bytes * tiling.in_cluster,
            8 * (3 * stages + tiling.consumer_warps),
        )
    )
    return (x_offset, stage_bytes, *offsets), total


def choose(case: Case, params: Params, card: Card) -> tuple[Tiling, int]:
    """The best tiling whose ring fits, and the depth of that ring."""

    def fits(tiling: Tiling, stages: int) -> bool:
        return shared_memory(case, tiling, stages)[1] <= card.shared_bytes_per_block

    ranked = ranked_tilings(sizes(case), params, card)
    least = FEWEST_STAGES if params["stages"] == "auto" else params["stages"]
    tiling = next((tiling for tiling in ranked if fits(tiling, least)), ranked[0])
    if params["stages"] != "auto":
        return tiling, least
    return tiling, max((n for n in range(least, MOST_STAGES + 1) if fits(tiling, n)), default=least)


def packing(case: Case, tiling: Tiling) -> tuple[Buffer, Launch]:
    _, n, k = sizes(case)
    stages = tiling.grid[1] * tiling.share[1] * tiling.steps
    shape = (stages, tiling.tile_n, TILE_K)
    packed = Buffer("w_packed", shape, str(case.options["w_dtype"]), Role.CONSTANT)
    arguments = (Pointer("w"), Pointer(packed.name), n, k, tiling.tile_n)
    return packed, Launch("pack_weights", (stages,), (128,), arguments)


def workspace(tiling: Tiling, params: Params) -> tuple[Buffer, ...]:
    """The partial sums and the counters, where blocks meet in global memory."""
    if tiling.in_cluster or not tiling.pieces:
        return ()
    atomic, warps = params["reduction"] == "atomic", tiling.sharing_blocks * tiling.consumer_warps
    slots = tiling.split_tiles + (0 if atomic else tiling.pieces)
    counters_role = Role.SCRATCH if params["counters"] == "memset" else Role.STATE
    return (
        Buffer(
            "partials",
            (slots, warps, tiling.warp_sum_bytes // 4),
            "fp32",
            Role.STATE if atomic else Role.SCRATCH,
        ),
        Buffer("counters", (tiling.split_tiles, warps, 4), "u8", counters_role),
    )


def tensor_maps(case: Case, tiling: Tiling, params: Params) -> Argument:
    w_box, x_box = tiling.tile_n // tiling.share[0], tiling.tile_m // tiling.share[1]
    w = TensorMap("w", (w_box, TILE_K), l2_promotion_bytes=params["l2_promotion"])
    x = TensorMap("x", (x_box, TILE_K))
    has_scales = case.options["scaling"] == "block"
    return w, x, TensorMap("x_scale", (1, tiling.tile_m), swizzle_bytes=0) if has_scales else x


def copies_in_flight(tiling: Tiling, stages: int, params: Params) -> int:
    if params["in_flight"] != "auto":
        return min(stages, int(params["in_flight"]))
    enough = ceil_div(BYTES_IN_FLIGHT, tiling.tile_n * TILE_K)
    return min(stages, enough) if tiling.transposed else stages


def evicts_first(tiling: Tiling, params: Params) -> bool:
    read_once = tiling.grid[0] == 1
    return params["cache_hint"] == "evict_first" or (params["cache_hint"] == "auto" and read_once)


def plan_struct(tiling: Tiling, stages: int, offsets: tuple[int, ...], params: Params) -> Argument:
    pointers: list[Argument] = [Pointer(buffer.name) for buffer in workspace(tiling, params)]
    in_workspace = ATOMIC if params["reduction"] == "atomic" else IN_SLOTS
    return (
        *(pointers or [Int64(0), Int64(0)]),
        tiling.schedule(params["group_m"]),
        *(tiling.tile_n, tiling.consumer_warps, stages, copies_in_flight(tiling, stages, params)),
        *(params["weights"] == "packed", evicts_first(tiling, params), params["release_steps"]),
        *(blocks.bit_length() - 1 for blocks in tiling.share),
        IN_CLUSTER if tiling.in_cluster else in_workspace,
        not (pointers and params["counters"] == "memset"),
        *offsets,
    )


def head_start_struct(
    tiling: Tiling, stages: int, offsets: tuple[int, ...], params: Params
) -> Argument:
    """It takes a block's number for its piece, and reads along one row of tiles."""
    length, share = tiling.piece_length
    a_piece_each = tiling.sharing_blocks == 1 and tiling.pieces >= tiling.workers
    applies = tiling.grid[0] == tiling.share[0] == 1 and (tiling.pieces == 0 or a_piece_each)
    copies = min(params["head_start"], copies_in_flight(tiling, stages, params), length // share)
    _, stage_bytes, *_, barriers_offset = offsets
    return (
        Pointer("w_packed") if params["weights"] == "packed" else Int64(0),
        copies if applies else 0,
        *(tiling.tile_n, stage_bytes, barriers_offset, evicts_first(tiling, params)),
        *(length, divisor(share), divisor(tiling.steps)),
    )


def program(case: Case, params: Params, card: Card) -> Program:
    require_multiple(case, 16, "N", "K")
    tiling, stages = choose(case, params, card)
    offsets, shared_bytes = shared_memory(case, tiling, stages)
    buffers, packed = workspace(tiling, params), params["weights"] == "packed"
    memset = bool(buffers) and params["counters"] == "memset"
    weights, prepare = packing(case, tiling)
    launch = Launch(
        f"tma_wgmma_m{tiling.tile_m}",
        (tiling.workers * tiling.sharing_blocks,),
        (32 * (tiling.consumer_warps + (2 if tiling.transposed else 4)),),
        (
            head_start_struct(tiling, stages, offsets, params),
            plan_struct(tiling, stages, offsets, params),
            problem(case, weights.name if packed else "w"),
            tensor_maps(case, tiling, params),
        ),
        shared_bytes,
        chainable=not memset,
        cluster=tiling.splits if tiling.in_cluster else tiling.sharing_blocks,
    )
    steps = (Memset("counters"), launch) if memset else (launch,)
    return Program(
        steps,
        buffers + (weights,) * packed,
        (prepare,) * packed,
        decision=f"{tiling}, {stages} stages",
        waves=tiling.tiles / tiling.wave,
    )


def _auto(*choices: int | str, minimum: int | None = None) -> Parameter:
    return Parameter("auto", ("auto", *choices), minimum)


VARIANT = Variant(
    "tma_wgmma",
    "gemm_fp8/tma_wgmma.cu",
    program,
    {
        "weights": Parameter("row_major", LAYOUTS),
        "tile_m": _auto(*TILES_M),
        "tile_n": _auto(*TILES_N),
        "stages": _auto(minimum=1),
        "in_flight": _auto(minimum=1),
        "schedule": _auto("data_parallel", "split_k", "stream_k"),
        "splits": _auto(minimum=1),
        "stream_waves": _auto(minimum=0),
        "exchange": _auto("cluster", "workspace"),
        "reduction": Parameter("deterministic", ("deterministic", "atomic")),
        "counters": Parameter("self_resetting", ("self_resetting", "memset")),
        "cluster": _auto(*CLUSTERS),
        "group_m": Parameter(8, minimum=1),
        "blocks": _auto(minimum=1),
        "l2_promotion": Parameter(256, (128, 256)),
        "cache_hint": _auto("none", "evict_first"),
        "head_start": Parameter(2, minimum=0),
        "release_steps": Parameter(4, minimum=0),
    },
    (
        {"weights": LAYOUTS, "stages": ["auto", 3, 4, 6], "tile_n": ["auto", 112, 128]},
        {"weights": LAYOUTS, "in_flight": [3, 6, 32], "tile_n": [112, 128]},
        {"weights": LAYOUTS, "cluster": ["1x1", "1x2"], "tile_n": 128},
        {"weights": LAYOUTS, "cache_hint": "none"},
        {"weights": LAYOUTS, "head_start": [0, 4], "stages": ["auto", 4], "tile_n": 128},
        {"l2_promotion": 128},
    ),
    series=("weights",),
    only_arch="sm_90a",
)
