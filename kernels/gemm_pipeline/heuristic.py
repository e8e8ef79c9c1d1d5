"""Fills in whatever is left `auto`: it lists the tilings that fit, and takes the one that a small
model of the H100 expects to be fastest."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from ridgepoint.errors import Unsupported
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Params
from ridgepoint.spec.launch import ceil_div

from .instances import LOW_TILES_M, LOW_TILES_N, SLAB_ROWS
from .tiling import Gemm, Tiling

CLUSTERS = ("1x1", "1x2", "2x1", "2x2", "1x4")

# Fitted to 1,503 serial timings of 43 problems on an H100, in µs and in bytes a µs. None is among
# those of examples/model_layers.yaml, which puts the model to the test.
BLOCK_RATE, MEMORY_RATE = 1.42e5, 3.35e6
STREAM_K_RATE = 8.9e6  # L2's rate for Stream-K, whose blocks read different steps at once.
SHARED_WEIGHTS = 1.28  # Weights take this much longer where several rows of tiles read them.
MULTICAST_US = (0.337, 0.533)  # Along M, and along N.
FURTHER_CLUSTERS_US = 1.33  # Each time that clusters have to wait for others to end.
# A step takes a fixed time, and a time for each element of the tile. The key is the size of an
# operand's element in bytes.
LOW_STEP = {1: (0.0765, 1.65e-5), 2: (0.0491, 1.06e-5)}
TALL_STEP = {1: (0.0859, 1.1e-5), 2: (0.0674, 9.68e-6)}
FULL_CARD_DRAG = 0.381  # Steps are slower by this share when every multiprocessor is busy.
STEP_DRAG = 0.0193  # Even where steps are not the limit, each costs this.
# A fixed time, and a time for each byte of a tile's FP32 sums.
EPILOGUE, EACH_PART = (0, 2.01e-5), (0, 8.06e-6)
IN_CLUSTER, IN_WORKSPACE = (0.445, 2.12e-5), (1.04, 3.39e-5)
# Clusters of more than two blocks leave some multiprocessors unused. So many of each size fit.
RESIDENT_CLUSTERS, OF_MULTIPROCESSORS = {3: 39, 4: 30, 5: 22, 6: 17, 7: 15, 8: 15}, 132


def _resident_workers(tiling: Tiling) -> int:
    if not tiling.in_cluster or tiling.splits == 2:
        return tiling.wave
    clusters = RESIDENT_CLUSTERS[tiling.splits] * tiling.blocks // OF_MULTIPROCESSORS
    return max(1, clusters) * tiling.splits


def _step_us(tiling: Tiling) -> float:
    fixed, each = (LOW_STEP if tiling.transposed else TALL_STEP)[tiling.gemm.item_bytes]
    width = 16 * tiling.consumer_warps if tiling.transposed else tiling.tile_n
    busy = min(1, tiling.workers * tiling.sharing_blocks / tiling.blocks)
    multiplying = (fixed + each * tiling.tile_m * width) * (1 + FULL_CARD_DRAG * busy)
    return max(multiplying, tiling.loaded_bytes / BLOCK_RATE)


def estimated_us(tiling: Tiling) -> float:
    """The model's time for a tiling, without the costs that are the same for all tilings."""
    m, n, k = tiling.gemm.m, tiling.gemm.n, tiling.gemm.k * tiling.gemm.item_bytes
    resident, streams = _resident_workers(tiling), tiling.stream_waves is not None
    pieces = ceil_div(tiling.pieces, resident)  # This and the next two count for one worker.
    whole_tiles = ceil_div(tiling.tiles - tiling.split_tiles, resident)
    steps = pieces * ceil_div(*tiling.piece_length) + whole_tiles * tiling.steps
    rows = tiling.tile_rows * tiling.share[0] + tiling.weight_rows * tiling.share[1]
    limits = (
        steps * _step_us(tiling),
        ((m + n * (SHARED_WEIGHTS if tiling.grid[0] > 1 else 1)) * k + 2 * m * n) / MEMORY_RATE,
        streams * tiling.split_tiles * rows * k / STREAM_K_RATE,
    )
    total: float = sum(limit**4 for limit in limits) ** (1 / 4)  # Limits that are close add up.
    total += STEP_DRAG * steps
    total += sum(us for us, blocks in zip(MULTICAST_US, tiling.share, strict=True) if blocks > 1)

    extras: list[tuple[float, tuple[float, float]]] = [(pieces + whole_tiles, EPILOGUE)]
    if tiling.in_cluster:
        fixed, each = IN_CLUSTER  # The owner's own share is not sent.
        extras.append((pieces, (fixed, each * (1 - 1 / tiling.splits))))
        total += (pieces - 1) * FURTHER_CLUSTERS_US
    elif pieces:
        # A piece of Stream-K usually reaches into two tiles.
        extras.append((pieces * (1 + streams), IN_WORKSPACE))
        extras.append((tiling.pieces / tiling.split_tiles, EACH_PART))
    sums = 4 * tiling.tile_m * tiling.tile_n
    return total + sum(count * (fixed + each * sums) for count, (fixed, each) in extras)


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


def _tiles(gemm: Gemm, params: Params) -> Iterator[tuple[int, int]]:
    heights = sorted({*LOW_TILES_M, *(rows for rows, _ in gemm.tall_tiles)})
    covering = next((rows for rows in heights if rows >= gemm.m), heights[-1])
    for tile_m in _allowed(
        params, "tile_m", [h for h in heights if covering // 4 <= h <= covering]
    ):
        tall = [width for height, width in gemm.tall_tiles if height == tile_m] or [128]
        widths = LOW_TILES_N[::-1] if tile_m <= SLAB_ROWS else tall
        yield from ((tile_m, tile_n) for tile_n in _allowed(params, "tile_n", widths))


def ranked_tilings(gemm: Gemm, params: Params, card: Card) -> list[Tiling]:
    """The valid tilings, the most promising first. If there is none, it raises the objection to
    the first."""
    blocks = card.multiprocessors if params["blocks"] == "auto" else params["blocks"]
    valid, objections = [], []
    for (tile_m, tile_n), cluster, cut in itertools.product(
        _tiles(gemm, params), _allowed(params, "cluster", CLUSTERS[:3]), _cuts(params, gemm.steps)
    ):
        share_m, share_n = map(int, cluster.split("x"))
        tiling = Tiling(gemm, tile_m, tile_n, (share_m, share_n), blocks, **cut)
        try:
            tiling.require_valid()
            valid.append(tiling)
        except Unsupported as objection:
            objections.append(objection)
    if not valid:
        raise objections[0]
    return sorted(valid, key=estimated_us)
