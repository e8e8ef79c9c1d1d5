"""The launch of single_launch.cu."""

import math
from collections.abc import Callable

from ridgepoint.errors import require
from ridgepoint.spec.arguments import Pointer, Struct, TensorMap
from ridgepoint.spec.buffers import ITEM_BYTES, Buffer, Role
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.launch import Decision, Launch, Program, ceil_div
from ridgepoint.spec.parameters import Parameter
from ridgepoint.spec.variant import Variant

from ..gemm_pipeline.pipeline import HALF_AN_SM_BYTES
from ..gemm_pipeline.structs import Divisor, divisor
from ..gemm_pipeline.tuning import auto
from .problem import LASTING, TILE_ROWS, Sizes, problem, require_head_size, sizes

BUSY = 0.9  # This share of the multiprocessors is enough to keep memory busy.
# Tasks for each block. In a short launch, merging a split task costs more than idle blocks do.
BUSY_TASKS, BUSY_SHORT_TASKS = 0.7, 0.5
MOST_WARPS = 8  # With more, a thread would have too few registers.
TINY_BYTES, SHORT_BYTES = 64 << 10, 384 << 10  # For each block.
PART_TOKENS = 16  # Unit::kPartTokens


class Line(Struct):
    step_tokens: Divisor
    pieces: Divisor
    tasks: int
    unit_tokens: int
    task_cost: int
    merging_cost: float


class Config(Struct):
    line: Line
    head_tiles: Divisor
    task_tiles: Divisor
    team: Divisor
    sequences: Divisor
    warps: int
    rows: int
    stages: int
    release_steps: int
    reads_early: int
    evict_first: int
    prefetch_tokens: int
    page_rows: int
    head_rows: int
    head_columns: int
    records: Pointer
    counters: Pointer


class Maps(Struct):
    k: TensorMap
    v: TensorMap


def _largest_divisor(count: int, suits: Callable[[int], bool]) -> int:
    return next((each for each in (8, 4, 2) if count % each == 0 and suits(each)), 1)


def _chosen(s: Sizes, params: Params, card: Card) -> dict[str, int]:
    """The values of the parameters that may be `auto`. The lengths are not known here."""
    chosen: dict[str, int] = {}

    def choose(name: str, usual: int) -> int:
        return chosen.setdefault(name, usual if params[name] == "auto" else params[name])

    tiles, blocks = s.key_heads * s.head_tiles, choose("blocks", card.multiprocessors)
    # A short launch ends with all its warps at work at once, and then fewer are faster.
    most_tokens = min(s.pages, s.sequences * s.table_width) * s.page
    most_bytes = tiles * most_tokens * s.unit_bytes // s.unit_tokens
    is_tiny, is_short = (most_bytes <= limit * blocks for limit in (TINY_BYTES, SHORT_BYTES))
    is_light, is_fp8 = s.head_size == 128 and s.rows <= 4, s.cache_dtype == "e4m3"
    has_few_tasks = s.sequences * tiles / 2 < BUSY_TASKS * blocks
    takes_four = is_light and (is_tiny or (is_fp8 and (is_short or has_few_tasks)))
    has_small_tasks = s.head_size == 64 and is_short and not has_few_tasks
    warps = choose(
        "warps", 4 if takes_four or has_small_tasks or s.unit_bytes > 8 << 10 else MOST_WARPS
    )
    choose("stages", 3 if takes_four and not is_short else 2)
    # Fewer tasks have fewer ends, as long as most blocks get one.
    fewest_tasks = (BUSY_SHORT_TASKS if is_short else BUSY_TASKS) * blocks
    task_tiles = _largest_divisor(
        math.gcd(tiles, warps),
        lambda n: n < warps and s.sequences * tiles / n >= fewest_tasks,
    )
    tasks = tiles // choose("task_tiles", task_tiles)
    team = _largest_divisor(tasks, lambda team: blocks // team * team >= BUSY * blocks)
    choose("team", 1 if is_tiny else team)
    return chosen


def _prefetch_tokens(s: Sizes, kib: int) -> int:
    token_bytes = 2 * s.key_heads * s.head_size * ITEM_BYTES[s.cache_dtype]
    return max(
        n for n in range(s.page + 1) if not n or (s.page % n == 0 and n * token_bytes <= kib << 10)
    )


def program(case: Case, params: Params, card: Card) -> Program:
    require_head_size(case)
    s, p = sizes(case), problem(case)
    chosen, item_bytes = _chosen(s, params, card), ITEM_BYTES[s.cache_dtype]
    blocks, warps, stages, task_tiles, team = chosen.values()
    tasks, left_over = divmod(s.key_heads * s.head_tiles, task_tiles * team)
    require(not left_over, "needs task_tiles times team to divide the tiles of rows")
    require(warps % task_tiles == 0, "needs task_tiles to divide the warps")
    step_tokens, rows = warps // task_tiles * s.unit_tokens, min(TILE_ROWS, s.rows)
    most_steps = ceil_div(s.table_width * s.page, step_tokens)
    pieces = max(1, min(blocks // team, s.sequences * tasks * most_steps))
    places = s.sequences * tasks * (most_steps + params["task_cost"])
    require(places < 2**30 and s.sequences < 2**20, "needs fewer steps or sequences")
    case.require_pitches(2, "q")
    case.require_pitches(p.token_stride, "k_cache")
    page_rows, is_nhd = p.page_stride // p.token_stride, case.options["layout"] == "nhd"
    require(s.pages * page_rows < 2**31, "needs the cache's rows to count in 31 bits")
    box_bytes, is_early = min(128, s.head_size * item_bytes), not case.site.may_change(*LASTING)
    box = (PART_TOKENS, box_bytes // item_bytes)
    k, v = (
        TensorMap(f"{name}_cache", box, box_bytes, l2_promotion_bytes=0, columns=p.token_stride)
        for name in "kv"
    )
    line = Line(
        step_tokens=divisor(step_tokens),
        pieces=divisor(pieces),
        tasks=tasks,
        unit_tokens=s.unit_tokens,
        task_cost=params["task_cost"],
        merging_cost=task_tiles * rows / (TILE_ROWS * warps),
    )
    config = Config(
        line=line,
        head_tiles=divisor(s.head_tiles),
        task_tiles=divisor(task_tiles),
        team=divisor(team),
        sequences=divisor(s.sequences),
        warps=warps,
        rows=rows,
        stages=stages,
        release_steps=params["release_steps"],
        reads_early=is_early,
        evict_first=s.head_tiles == 1,  # Otherwise several warps read each token.
        prefetch_tokens=_prefetch_tokens(s, params["prefetch_kib"]),
        page_rows=page_rows,
        head_rows=0 if is_nhd else s.page,
        head_columns=s.head_size if is_nhd else 0,
        records=Pointer("records"),
        counters=Pointer("counters"),
    )
    blocks, shared = pieces * team, warps * (stages * (s.unit_bytes + 8) + 8 * TILE_ROWS) + 16
    launch = Launch(
        f"single_launch_{s.form}",
        (blocks,),
        (32 * min(warps + 1, MOST_WARPS),),
        (p, config, Maps(k=k, v=v)),
        # Blocks that start early go wherever there is room, and two that meet take far longer.
        max(shared, HALF_AN_SM_BYTES),
        chainable=True,
    )
    workspace = (
        Buffer("records", (3 * blocks * task_tiles * rows, s.head_size + 4), "u32", Role.STATE),
        Buffer("counters", (2 * blocks,), "u32", Role.STATE),
    )
    label = f"{pieces} teams of {team}, {warps} warps on {task_tiles} tiles, {stages} stages"
    early = frozenset(LASTING if is_early else ())
    return Program((launch,), workspace, decision=Decision(label, chosen), read_early=early)


VARIANT = Variant(
    "single_launch",
    "paged_attention/single_launch.cu",
    program,
    {
        "warps": auto(*range(1, MOST_WARPS + 1)),
        "stages": auto(minimum=1),
        "task_tiles": auto(minimum=1),
        "team": auto(minimum=1),
        "blocks": auto(minimum=1),
        "task_cost": Parameter(2, minimum=0),
        "prefetch_kib": Parameter(32, minimum=0),
        "release_steps": Parameter(2, minimum=0),
    },
    ({}, {"warps": [4, 8], "stages": [2, 3]}),
    min_capability=90,
)
