"""A small model of how long a tiling takes, and the file that holds its constants."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, ValidationError

from ridgepoint.errors import UserError
from ridgepoint.spec.card import Card
from ridgepoint.spec.launch import ceil_div

from .tiling import STEP_BYTES, Size, Tiling, least, most, pick

SHIPPED = Path(__file__).with_name("heuristic.json")
Cost = Annotated[float, Field(ge=0)]


class Costs(BaseModel, frozen=True, extra="forbid"):
    """The time model's constants for memory traffic, clusters, split-K reductions and the epilogue.
    Subclasses add those of the main loop. Times are in µs, and rates in bytes per µs."""

    block_rate: PositiveFloat
    memory_rate: PositiveFloat
    stream_k_rate: PositiveFloat  # L2's, where blocks read different steps at once.
    shared_weights: Cost  # Weights take so many times as long where several rows read them.
    multicast_along_m: Cost
    multicast_along_n: Cost
    further_clusters: Cost  # Each time that clusters have to wait for others to end.
    full_card_drag: Cost  # Steps are slower by this share when every multiprocessor is busy.
    step_drag: Cost  # What a step costs even where memory, and not the steps, is the limit.
    # The fixed time of a reduction, and times for each byte of a tile's FP32 sums.
    in_cluster: Cost
    in_workspace: Cost
    epilogue_byte: Cost
    in_cluster_byte: Cost
    in_workspace_byte: Cost
    part_byte: Cost


class Constants(Costs, frozen=True):
    """For each main loop, a step takes a fixed time, and a time for each element of the tile."""

    promoting_low_step: Cost
    promoting_low_element: Cost
    promoting_tall_step: Cost
    promoting_tall_element: Cost
    accumulating_low_step: Cost
    accumulating_low_element: Cost
    accumulating_tall_step: Cost
    accumulating_tall_element: Cost
    ping_pong_step: Cost
    ping_pong_element: Cost
    ping_pong_turn: Cost  # For each further tile, whose epilogue is hidden.
    tensor_element: Cost  # No loop is faster than the tensor cores.
    # The wide tiles' constants. These defaults, fitted on an H100, serve a file that lacks them.
    promoting_wide_step: Cost = 0.0343
    promoting_wide_element: Cost = 1.38e-5
    accumulating_wide_step: Cost = 0.03
    accumulating_wide_element: Cost = 1.3e-5
    wide_epilogue: Cost = 1.36  # A wide tile's epilogue takes so many times a tall tile's.


class Decoding(Costs, frozen=True):
    """Where weights are decoded. That takes a fixed time in each step and a time for each row of
    weights, beside the multiplying."""

    step: Cost
    row: Cost
    element: Cost
    x_row: Cost  # For each row of x that a block loads itself.
    alone: Cost  # The share of the shorter of the two that a lone warpgroup cannot hide.
    second_block: Cost  # Beside another on its multiprocessor, a block saves this share.
    whole_ring: Cost  # The extra cost of a block that takes all the shared memory.


class CublasRace(BaseModel, frozen=True):
    """The speed-up of the heuristic over cuBLAS's default, at M, N, K and batch. `fp8` names the
    scaling and the accumulation, and is empty for 16 bits."""

    layout: str
    fp8: str = ""
    shape: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt]
    speedup: PositiveFloat


def fp8_kind(scaling: object, accumulation: object) -> str:
    """The `fp8` of a CublasRace."""
    return f"{scaling} {accumulation}"


class Heuristic(BaseModel, frozen=True):
    """`resident_clusters` says how many clusters of each size fit on a card with so many
    `multiprocessors`. `origin` tells people where each set of constants is from."""

    format_version: Literal[1] = 1
    origin: Mapping[str, str]
    constants: Constants
    decoding: Decoding
    multiprocessors: PositiveInt
    resident_clusters: Mapping[Annotated[int, Field(ge=2, le=8)], PositiveInt]
    contests: tuple[CublasRace, ...] = ()  # The stored format has this name for the races.

    def __hash__(self) -> int:
        return hash(tuple(self.origin.values()))


def file_for(card_slug: str) -> Path:
    """Where `ridgepoint fit` puts a card's heuristic, within the working folder."""
    return Path("heuristics", f"{card_slug}.json")


def read_heuristic(path: Path) -> Heuristic:
    try:
        return Heuristic.model_validate_json(path.read_bytes())
    except ValidationError as invalid:
        first = invalid.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise UserError(f"{path}: {place}: {first['msg']}. Fit it again, or delete it.") from None


@cache
def heuristic_for(card: Card) -> Heuristic:
    try:
        return read_heuristic(file_for(card.slug))
    except FileNotFoundError:
        return read_heuristic(SHIPPED)


def _places(tiling: Tiling, heuristic: Heuristic) -> Size:
    """The workers that fit at one block to a multiprocessor. Clusters of more than two blocks
    leave some multiprocessors unused."""
    fit, whole = heuristic.resident_clusters, heuristic.multiprocessors
    by_cluster_size = [
        max(1, fit.get(size, whole // size) * tiling.blocks // whole) * size for size in range(1, 9)
    ]
    in_clusters = np.take(by_cluster_size, tiling.splits - 1, mode="clip")
    others = most(1, tiling.blocks // tiling.sharing_blocks)
    return pick(tiling.in_cluster & (tiling.splits > 2), in_clusters, others)


def _multiplying_us(tiling: Tiling, c: Constants) -> Size:
    low, loop = tiling.is_low, tiling.gemm.loop

    def of(kind: str, part: str) -> Size:
        return getattr(c, f"{loop}_{kind}_{part}")

    fixed, each = (
        pick(low, of("low", part), pick(tiling.wide, of("wide", part), of("tall", part)))
        for part in ("step", "element")
    )
    fixed = pick(tiling.ping_pong, c.ping_pong_step, fixed)
    each = pick(tiling.ping_pong, c.ping_pong_element, each)
    elements = tiling.tile_m * pick(low, 16 * tiling.consumer_warps, tiling.tile_n)
    return most(fixed + each * elements, c.tensor_element * elements)


def _decoding_us(tiling: Tiling, c: Decoding) -> Size:
    width = 16 * tiling.consumer_warps
    multiplying = tiling.tile_m * (c.element * width + c.x_row / tiling.share_n)
    decoding, is_alone = c.step + c.row * width, tiling.consumer_warps * tiling.blocks_per_sm == 4
    return np.hypot(decoding, multiplying) + c.alone * is_alone * least(decoding, multiplying)


def _step_us(tiling: Tiling, c: Constants | Decoding) -> Size:
    work = _decoding_us(tiling, c) if isinstance(c, Decoding) else _multiplying_us(tiling, c)
    busy = least(1, tiling.workers * tiling.sharing_blocks / tiling.blocks)
    return most(work * (1 + c.full_card_drag * busy), tiling.loaded_bytes / c.block_rate)


def _with_company(items: Size, tiling: Tiling, c: Decoding) -> Size:
    """The share of their time that so many items take where they run in pairs. Outside a
    cluster a block takes one after another, and both of a pair may be left an odd one."""
    is_paired = tiling.blocks_per_sm > 1
    slowest = items + pick(tiling.in_cluster, 0, items % 2 * (is_paired & (items > 2)))
    return (slowest - c.second_block * is_paired * (slowest // 2)) / most(1, items)


def _slower(a: Size, b: Size) -> Size:
    """Limits that are close add up, in the 4-norm."""
    return np.sqrt(np.hypot(a * a, b * b))


def estimated_us(tiling: Tiling, heuristic: Heuristic) -> Size:
    """The time of a tiling, without the costs that are the same for all tilings."""
    gemm = tiling.gemm
    c = heuristic.decoding if gemm.decodes else heuristic.constants
    m, n, k = gemm.m, gemm.n, 1.0 * gemm.k * gemm.item_bytes
    places = _places(tiling, heuristic)
    pieces = ceil_div(tiling.pieces, places)  # This and the next three count for one place.
    whole_tiles = ceil_div(tiling.tiles - tiling.split_tiles, places)
    split_steps, whole_steps = pieces * ceil_div(*tiling.piece_length), whole_tiles * tiling.steps
    if isinstance(c, Decoding):
        split_steps = split_steps * _with_company(pieces, tiling, c)
        whole_steps = whole_steps * _with_company(whole_tiles, tiling, c)
        pieces, whole_tiles = (ceil_div(n, tiling.blocks_per_sm) for n in (pieces, whole_tiles))
    narrow = gemm.row_bytes / (gemm.x_boxes * STEP_BYTES)  # A weight's size, as a share of x's.
    rows = tiling.tile_rows * tiling.share_m + narrow * tiling.weight_rows * tiling.share_n
    weights = narrow * pick(tiling.rows_of_a_matrix > 1, c.shared_weights * n, n)
    step_us = _step_us(tiling, c)
    l2_us = pick(tiling.streams, tiling.split_tiles * rows * (k / c.stream_k_rate), 0)
    memory_us = ((m + weights) * k + 2.0 * m * n) * (gemm.batch / c.memory_rate)
    total = _slower(_slower(split_steps * step_us, l2_us) + whole_steps * step_us, memory_us)
    total += c.step_drag * (split_steps + whole_steps)
    total += pick(tiling.share_m > 1, c.multicast_along_m, 0)
    total += pick(tiling.share_n > 1, c.multicast_along_n, 0)

    sums = 4.0 * tiling.tile_m * tiling.tile_n
    # In a cluster, a block keeps 1/splits of its partial sums, and sends the rest to the others.
    sent = c.in_cluster_byte * (1 - 1 / tiling.splits) * sums
    in_cluster = pieces * (c.in_cluster + sent + c.further_clusters) - c.further_clusters
    reductions = pick(tiling.streams, 2, 1) * pieces  # A piece of Stream-K usually has two tiles.
    in_workspace = reductions * (c.in_workspace + c.in_workspace_byte * sums)
    in_workspace += tiling.pieces / most(1, tiling.split_tiles) * c.part_byte * sums
    total += pick(tiling.in_cluster, in_cluster, in_workspace)
    epilogue = further = c.epilogue_byte * sums
    if isinstance(c, Decoding):
        total += pick(tiling.blocks_per_sm > 1, 0, c.whole_ring)
    else:
        epilogue = epilogue * pick(tiling.wide, c.wide_epilogue, 1)
        further = pick(tiling.ping_pong, c.ping_pong_turn, epilogue)
    return total + epilogue + (pieces + whole_tiles - 1) * further
