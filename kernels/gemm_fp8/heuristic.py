"""Fills in whatever is left `auto`: it lists the tilings that fit, and takes the one that a small
model of the H100 expects to be fastest."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from ridgepoint.errors import Unsupported
from ridgepoint.plan.card import Card
from ridgepoint.plan.launch import ceil_div
from ridgepoint.plan.operation import Params

from .tiling import TILE_K, Tiling

TILES_M = (16, 32, 64, 128, 256)
TILES_N = tuple(range(16, 129, 16))
CLUSTERS = ("1x1", "1x2", "2x1", "2x2", "1x4")


def estimated_us(tiling: Tiling, scaling: str) -> float:
    m, n, k = tiling.shape
    rows = 16 * tiling.consumer_warps if tiling.transposed else tiling.tile_n
    step_us = max(
        0.13, rows * tiling.tile_m / 32 / 1300, (tiling.tile_m + tiling.tile_n) * TILE_K / 90e3
    )
    length, share = tiling.piece_length
    whole = tiling.tiles - tiling.split_tiles
    steps = ceil_div(tiling.pieces, tiling.wave) * ceil_div(length, share)
    steps += ceil_div(whole, tiling.wave) * tiling.steps
    loaded = (
        tiling.tiles
        * k
        * (min(m, tiling.tile_m * tiling.share[0]) + tiling.tile_n * tiling.share[1])
    )
    limits = (steps * step_us, (m + n) * k / 3.15e6, loaded / 5.5e6)
    time = sum(limit**6 for limit in limits) ** (1 / 6)
    sums = tiling.warp_sum_bytes * tiling.consumer_warps
    if tiling.in_cluster:
        time += 0.4 + sums / 60e3 + 2 * (tiling.splits > 2 and tiling.workers > 120)
    elif tiling.pieces:
        time += 1.5 + (2 + tiling.pieces / tiling.split_tiles) * sums / 70e3
    return float(time + 0.2 * (tiling.sharing_blocks > 1) + sums / 60e3)


def _allowed(params: Params, name: str, choices: Sequence[Any]) -> Sequence[Any]:
    return choices if params[name] == "auto" else (params[name],)


def _cuts(params: Params, steps: int) -> Iterator[dict[str, Any]]:
    """The ways to cut along K. Naming `splits` or `exchange: cluster` asks for split-K."""
    split_only = params["splits"] not in ("auto", 1) or params["exchange"] == "cluster"
    everything = ("split_k",) if split_only else ("data_parallel", "split_k", "stream_k")
    if params["splits"] == 1:
        everything = ("data_parallel",)
    workspace_only = params["reduction"] == "atomic" or params["counters"] == "memset"
    exchanges = ("workspace",) if workspace_only else ("cluster", "workspace")
    if workspace_only and params["exchange"] == "cluster":
        raise Unsupported("a cluster reduces in order, and has no counters")
    for schedule in _allowed(params, "schedule", everything):
        if schedule != "split_k" and split_only:
            raise Unsupported("`splits` and `exchange: cluster` need the schedule split_k")
        if schedule == "data_parallel":
            yield {}
        elif schedule == "stream_k":
            yield from ({"stream_waves": w} for w in _allowed(params, "stream_waves", (0, 1)))
        else:
            factors = [factor for factor in (2, 3, 4, 5, 6, 7, 8, 12, 16) if factor <= steps] or [1]
            for splits in _allowed(params, "splits", factors):
                for exchange in _allowed(params, "exchange", exchanges):
                    yield {"splits": splits, "in_cluster": exchange == "cluster" and splits > 1}


def ranked_tilings(
    shape: tuple[int, int, int], scaling: str, params: Params, card: Card
) -> list[Tiling]:
    """The most promising first. If none is valid, it says what is wrong with the first."""
    covering = next((rows for rows in TILES_M if rows >= shape[0]), TILES_M[-1])
    blocks = card.multiprocessors if params["blocks"] == "auto" else params["blocks"]
    valid, objections = [], []
    for tile_m, tile_n, cluster, cut in itertools.product(
        _allowed(params, "tile_m", [rows for rows in TILES_M if covering // 4 <= rows <= covering]),
        _allowed(params, "tile_n", TILES_N[::-1]),
        _allowed(params, "cluster", CLUSTERS[:3]),
        list(_cuts(params, ceil_div(shape[2], TILE_K))),
    ):
        share_m, share_n = map(int, cluster.split("x"))
        tiling = Tiling(shape, tile_m, tile_n, (share_m, share_n), blocks, **cut)
        try:
            tiling.require_valid()
            valid.append(tiling)
        except Unsupported as objection:
            objections.append(objection)
    if not valid:
        raise objections[0]
    return sorted(valid, key=lambda tiling: estimated_us(tiling, scaling))
