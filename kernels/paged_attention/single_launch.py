"""The launch of single_launch.cu."""

import math

from ridgepoint.errors import require
from ridgepoint.spec.arguments import NoMap, Pointer, Struct, TensorMap
from ridgepoint.spec.buffers import ITEM_BYTES, Buffer, Role
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Decision, Launch, Program, ceil_div
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.variant import Variant

from ..gemm_pipeline.structs import Divisor, divisor
from ..gemm_pipeline.tuning import auto
from .problem import LASTING, TILE_ROWS, Sizes, problem, require_head_size, sizes

PART_TOKENS = 16  # Unit::kPartTokens


class Line(Struct):
    step_tokens: Divisor
    blocks: Divisor
    tasks: int
    unit_tokens: int
    merging_cost: float


class Config(Struct):
    line: Line
    head_tiles: Divisor
    task_tiles: Divisor
    rows: int
    stages: int
    release_steps: int
    reads_early: int
    evict_first: int
    page_rows: int
    head_rows: int
    head_columns: int
    records: Pointer
    counters: Pointer


class Maps(Struct):
    k: TensorMap | NoMap
    v: TensorMap | NoMap


def _chosen(s: Sizes, params: Params, card: Card) -> dict[str, int]:
    warps = 4 if params["warps"] == "auto" else params["warps"]
    usual = {
        "warps": warps,
        "stages": max(2, min(4, (96 << 10) // (warps * s.unit_bytes))),
        "task_tiles": math.gcd(s.head_tiles, warps),
        "blocks": card.multiprocessors,
    }
    return {
        name: value if params[name] == "auto" else params[name] for name, value in usual.items()
    }


def program(case: Case, params: Params, card: Card) -> Program:
    require_head_size(case)
    s, p = sizes(case), problem(case)
    chosen, uses_tma = _chosen(s, params, card), params["copies"] == "tma"
    warps, stages, task_tiles, blocks = chosen.values()
    tasks, left_over = divmod(s.key_heads * s.head_tiles, task_tiles)
    require(
        not left_over and not warps % task_tiles,
        "needs task_tiles to divide the tiles and the warps",
    )
    step_tokens, rows = warps // task_tiles * s.unit_tokens, min(TILE_ROWS, s.rows)
    most_steps = s.sequences * tasks * ceil_div(s.table_width * s.page, step_tokens)
    require(most_steps < 2**30 and s.sequences < 2**20, "needs fewer steps or sequences")
    blocks, item_bytes = min(blocks, most_steps), ITEM_BYTES[s.cache_dtype]
    case.require_pitches(2, "q")
    case.require_pitches(p.token_stride if uses_tma else 16 // item_bytes, "k_cache")
    page_rows, is_nhd = p.page_stride // p.token_stride, case.options["layout"] == "nhd"
    require(s.pages * page_rows < 2**31, "needs the cache's rows to count in 31 bits")
    box_bytes, is_early = min(128, s.head_size * item_bytes), not case.site.may_change(*LASTING)

    def map_of(name: str) -> TensorMap | NoMap:
        box = (PART_TOKENS, box_bytes // item_bytes)
        promotion = params["l2_promotion"]
        return (
            TensorMap(name, box, box_bytes, promotion, columns=p.token_stride)
            if uses_tma
            else NoMap()
        )

    line = Line(
        step_tokens=divisor(step_tokens),
        blocks=divisor(blocks),
        tasks=tasks,
        unit_tokens=s.unit_tokens,
        merging_cost=task_tiles * rows / (TILE_ROWS * warps),
    )
    config = Config(
        line=line,
        head_tiles=divisor(s.head_tiles),
        task_tiles=divisor(task_tiles),
        rows=rows,
        stages=stages,
        release_steps=params["release_steps"],
        reads_early=is_early,
        evict_first=params["cache_hint"] == "evict_first" and s.head_tiles == 1,
        page_rows=page_rows,
        head_rows=0 if is_nhd else s.page,
        head_columns=s.head_size if is_nhd else 0,
        records=Pointer("records"),
        counters=Pointer("counters"),
    )
    launch = Launch(
        f"single_launch_{s.form}",
        (blocks,),
        (32 * warps,),
        (p, config, Maps(k=map_of("k_cache"), v=map_of("v_cache"))),
        warps * (stages * (s.unit_bytes + 8) + 8 * TILE_ROWS) + 8,
        chainable=True,
    )
    workspace = (
        Buffer("records", (2 * blocks * task_tiles * rows, s.head_size + 4), "fp32", Role.SCRATCH),
        Buffer("counters", (blocks,), "u32", Role.STATE),
    )
    label = f"{blocks} blocks of {warps} warps, {stages} stages, {task_tiles} tiles a task"
    early = frozenset(LASTING if is_early else ())
    return Program((launch,), workspace, decision=Decision(label, chosen), read_early=early)


VARIANT = Variant(
    "single_launch",
    "paged_attention/single_launch.cu",
    program,
    {
        "warps": auto(*range(1, 9)),
        "stages": auto(1, 2, 3, 4),
        "task_tiles": auto(minimum=1),
        "blocks": auto(minimum=1),
        "release_steps": Parameter(2, minimum=0),
        "cache_hint": Parameter("evict_first", ("none", "evict_first")),
        "copies": Parameter("tma", ("tma", "cp_async"), compile_time=True),
        "l2_promotion": Parameter(128, (128, 256)),
    },
    ({}, {"warps": [4, 8], "stages": [2, 3], "task_tiles": [1, 4]}),
    min_capability=90,
)
