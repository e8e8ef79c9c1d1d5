"""Lists the tilings that a set of parameters leaves open."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from ridgepoint.errors import Unsupported

from .instances import LOW_TILES_N, SLAB_ROWS, consumers_of
from .tiling import BOX_ROWS, Gemm, Tiling
from .tuning import CLUSTERS, Tuning

FACTORS = (2, 3, 4, 5, 6, 7, 8, 12, 16)  # The numbers of splits that split-K is tried with.
# The fields of a Tiling that differ among the candidates, and the parameters that choose them.
FIELDS = (
    *("tile_m", "tile_n", "share_m", "share_n", "splits", "in_cluster", "stream_waves"),
    *("ping_pong", "tma_bytes", "blocks_per_sm", "wide"),
)
CHOSEN = ("tile_m", "tile_n", "cluster", "schedule", "splits", "exchange", "stream_waves")


def _allowed(value: Any, choices: Sequence[Any]) -> Sequence[Any]:
    return choices if value == "auto" else (value,)


def _cuts(tuning: Tuning, steps: int) -> Iterator[dict[str, Any]]:
    """The ways to cut along K. Naming `splits` or `exchange: cluster` asks for split-K."""
    split_only = tuning.splits not in ("auto", 1) or tuning.exchange == "cluster"
    everything = ("split_k",) if split_only else ("data_parallel", "split_k", "stream_k")
    takes_turns = tuning.consumers == "ping_pong"
    if tuning.splits == 1 or takes_turns:
        everything = ("data_parallel",)
    workspace_only = tuning.reduction == "atomic" or tuning.counters == "memset"
    exchanges = ("workspace",) if workspace_only else ("cluster", "workspace")
    if workspace_only and tuning.exchange == "cluster":
        raise Unsupported("a cluster reduces in order, and has no counters")
    for schedule in _allowed(tuning.schedule, everything):
        if takes_turns and (schedule != "data_parallel" or split_only):
            raise Unsupported("ping_pong needs the schedule data_parallel")
        if schedule != "split_k" and split_only:
            raise Unsupported("`splits` and `exchange: cluster` need the schedule split_k")
        if schedule == "data_parallel":
            yield {}
        elif schedule == "stream_k":
            yield from ({"stream_waves": w} for w in _allowed(tuning.stream_waves, (0, 1)))
        else:
            factors = [factor for factor in FACTORS if factor <= steps] or [1]
            for splits in _allowed(tuning.splits, factors):
                for exchange in _allowed(tuning.exchange, exchanges):
                    yield {"splits": splits, "in_cluster": exchange == "cluster" and splits > 1}


def _heights(gemm: Gemm, tuning: Tuning) -> list[int]:
    low = gemm.low_heights if gemm.x_is_k_major else (BOX_ROWS,)
    tall = (height for tile in gemm.tall_tiles for height in tile.heights)
    heights = sorted({*(() if tuning.consumers == "ping_pong" else low), *tall})
    return list(_allowed(tuning.tile_m, heights))


def _tilings_of_height(gemm: Gemm, tile_m: int, tuning: Tuning) -> Iterator[Tiling]:
    for ping_pong in consumers_of(tuning):
        is_low = tile_m in gemm.low_heights and not ping_pong
        widths = dict.fromkeys(each.tile_n or 0 for each in gemm.tall_tiles)
        large = {n: tile for n in widths if (tile := gemm.tile_of(tile_m, n, ping_pong))}
        cuts = list(_cuts(tuning, gemm.steps))
        for tile_n in _allowed(
            tuning.tile_n, [*(LOW_TILES_N[::-1] if is_low else ()), *large] or [128]
        ):
            whole = Tiling(gemm, 0, tile_m, tile_n, ping_pong=ping_pong).on(large.get(tile_n))
            may_split = not (ping_pong or whole.wide)
            for cluster, cut, per_sm in itertools.product(
                _allowed(tuning.cluster, CLUSTERS[:3]),
                [cut for cut in cuts if may_split or not cut],
                _allowed(tuning.blocks_per_sm, (1, 2)),
            ):
                share_m, share_n = map(int, cluster.split("x"))
                yield replace(whole, share_m=share_m, share_n=share_n, blocks_per_sm=per_sm, **cut)


@lru_cache(4096)
def _by_height(gemm: Gemm, tuning: Tuning) -> dict[int, dict[str, Any] | str]:
    """For each height of tile, what to try where it is the lowest that covers M: the valid tilings
    from a quarter of that height up to it, and the wide ones, as an array for each of FIELDS. Where
    there is none, it has the objection to the first."""
    judged = [
        (tiling, next(tiling.objections(), ""))
        for tile_m in _heights(gemm, tuning)
        for tiling in _tilings_of_height(gemm, tile_m, tuning)
    ]
    found: dict[int, dict[str, Any] | str] = {}
    others = {tiling.tile_m for tiling, _ in judged if not tiling.wide and tiling.instance}
    for height in sorted(others or _heights(gemm, tuning)[-1:]):
        # With few rows memory is the limit, and larger tiles gain nothing.
        is_roomy = height > SLAB_ROWS or not others
        suited = [
            (tiling, objection)
            for tiling, objection in judged
            if (is_roomy if tiling.wide else height // 4 <= tiling.tile_m <= height)
            and (is_roomy or not tiling.ping_pong or tuning.consumers == "ping_pong")
        ]
        valid = [tiling for tiling, objection in suited if not objection]
        arrays = {name: np.array([getattr(tiling, name) for tiling in valid]) for name in FIELDS}
        found[height] = arrays if valid else suited[0][1]
    return found


def candidates(gemm: Gemm, tuning: Tuning, multiprocessors: int) -> Tiling:
    """All valid tilings, as one whose sizes are arrays."""
    # What is valid depends on no size but a short K, so most shapes share one list.
    splits = FACTORS[-1] if tuning.splits == "auto" else tuning.splits
    alike = replace(gemm, m=0, n=0, batch=0, k=min(gemm.steps, splits) * gemm.tile_k)
    by_height = _by_height(alike, tuning)
    fields = by_height[next((rows for rows in by_height if rows >= gemm.m), max(by_height))]
    if isinstance(fields, str):
        raise Unsupported(fields)
    blocks = multiprocessors if tuning.blocks == "auto" else tuning.blocks
    return Tiling(gemm, blocks, **fields)


def one_of(many: Tiling, index: int, gemm: Gemm) -> Tiling:
    sizes = (getattr(many, name).item(index) for name in FIELDS)
    return Tiling(gemm, many.blocks, *sizes)
