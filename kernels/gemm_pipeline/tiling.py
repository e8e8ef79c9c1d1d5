"""How a GEMM is cut into tiles, and how those are shared out: the Python side of schedule.cuh.

Each size may also be a NumPy array, with an entry for each of many tilings. That is how the
heuristic weighs hundreds of them in the time that Python takes for a few.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ridgepoint.spec.buffers import ITEM_BYTES
from ridgepoint.spec.case import Value
from ridgepoint.spec.launch import ceil_div, round_up

from .instances import LOW_TILES_M, LOW_TILES_N, SLAB_ROWS, TWO_FIT_ROWS, Instance, Loop, Tiles
from .structs import Schedule, divisor

Size = Any  # A number, or an array of them.

STEP_BYTES = 128  # kSwizzleBytes
BOX_ROWS = 64  # kBoxRows
FEWEST_PIECE_STEPS = 4  # Shorter pieces of Stream-K cost more to add up than they save.
NO_STREAM = -1


def pick(condition: Size, if_so: Size, if_not: Size) -> Size:
    if isinstance(condition, np.ndarray):
        return np.where(condition, if_so, if_not)
    return if_so if condition else if_not


def least(a: Size, b: Size) -> Size:
    return np.minimum(a, b) if np.ndarray in (type(a), type(b)) else min(a, b)


def most(a: Size, b: Size) -> Size:
    return np.maximum(a, b) if np.ndarray in (type(a), type(b)) else max(a, b)


@dataclass(frozen=True)
class Gemm:
    """The sizes of one GEMM of a batch, with the tall and wide tiles that its kernel may use.

    A low tile's stage holds `extra_rows` below its weight rows, and at most `most_rows` in all. A
    tall tile runs `tail_steps` further steps after K. `layout` is as in the operation gemm. Where
    the weights are narrower than x, a step has `row_bytes` of each of their rows, and `x_boxes`.
    Where the weights lie in several arrays, `stack` has the rows of each. A tile takes rows of one
    of them, or with `halves` half of its rows from each of two.
    """

    m: Size
    n: Size
    k: Size
    dtype: str  # The type that the tensor cores take.
    loop: Loop
    tall_tiles: Tiles
    extra_rows: int = 0
    most_rows: int = 128
    tail_steps: int = 0
    batch: Size = 1
    layout: str = "nt"
    row_bytes: int = STEP_BYTES
    x_boxes: int = 1
    low_heights: tuple[int, ...] = LOW_TILES_M
    stack: tuple[int, ...] = ()
    halves: bool = False

    def tile_of(self, tile_m: int, tile_n: int, ping_pong: bool) -> Instance | None:
        """The tall or wide tile of this size, if there is one and it is not low."""
        if tile_m in self.low_heights and tile_n <= LOW_TILES_N[-1] and not ping_pong:
            return None
        alike = (i for i in self.tall_tiles if (i.tile_n, i.ping_pong) == (tile_n, ping_pong))
        return next((each for each in alike if tile_m in each.heights), None)

    @property
    def x_is_k_major(self) -> bool:
        return self.layout[0] == "n"

    @property
    def w_is_k_major(self) -> bool:
        return self.layout[1] == "t"

    @property
    def decodes(self) -> bool:
        return self.row_bytes < STEP_BYTES

    @property
    def item_bytes(self) -> int:
        return ITEM_BYTES[self.dtype]

    @property
    def tile_k(self) -> int:
        return self.x_boxes * STEP_BYTES // self.item_bytes

    @property
    def steps(self) -> Size:
        return ceil_div(self.k, self.tile_k)


@dataclass(frozen=True)
class Tiling:
    """A tile size and a schedule. A worker is a cluster of `share_m` by `share_n` blocks, whose
    tiles count as one.

    `splits` cuts every tile into that many pieces along K. With `stream_waves` instead, the tiles
    of the last, partial wave and of that many full waves are cut into one piece for each worker.
    """

    gemm: Gemm
    blocks: int  # The blocks that run at the same time, at one to a multiprocessor.
    tile_m: Size
    tile_n: Size
    share_m: Size = 1
    share_n: Size = 1
    splits: Size = 1
    in_cluster: Size = False
    stream_waves: Size = NO_STREAM
    ping_pong: Size = False
    tma_bytes: Size = 0  # As in Instance.
    blocks_per_sm: Size = 1
    wide: Size = False

    def __str__(self) -> str:
        parts = [f"tile {self.tile_m}x{self.tile_n}"]
        if self.ping_pong:
            parts.append("ping-pong")
        if self.blocks_per_sm > 1:
            parts.append(f"{self.blocks_per_sm} blocks an SM")
        if self.sharing_blocks > 1:
            parts.append(f"cluster {self.cluster}")
        if self.splits > 1:
            parts.append(f"split_k {self.splits} in {self.exchange}")
        elif self.pieces:
            parts.append(f"stream_k of {self.split_tiles} tiles")
        return ", ".join(parts)

    def on(self, tile: Instance | None) -> "Tiling":
        """This tiling with `tma_bytes` and `wide` set from its compiled tile, if one is given."""
        return replace(self, tma_bytes=tile.tma_bytes, wide=tile.fewest_rows > 0) if tile else self

    @property
    def params(self) -> dict[str, Value]:
        """The parameter values that select this tiling."""
        tile = {"tile_m": self.tile_m, "tile_n": self.tile_n, "cluster": self.cluster}
        if any(each.ping_pong for each in self.gemm.tall_tiles):
            tile["consumers"] = "ping_pong" if self.ping_pong else "cooperative"
        if self.gemm.decodes:
            tile["blocks_per_sm"] = self.blocks_per_sm
        if self.splits > 1:
            return tile | {"schedule": "split_k", "splits": self.splits, "exchange": self.exchange}
        if self.streams and self.pieces:
            return tile | {"schedule": "stream_k", "stream_waves": self.stream_waves}
        return tile | {"schedule": "data_parallel"}

    @property
    def instance(self) -> Instance | None:
        """The compiled tile of a single tiling, if there is one."""
        if self.is_low:
            return Instance(self.tile_m) if self.tile_m in self.gemm.low_heights else None
        return self.gemm.tile_of(self.tile_m, self.tile_n, self.ping_pong)

    @property
    def cluster(self) -> str:
        return f"{self.share_m}x{self.share_n}"

    @property
    def exchange(self) -> str:
        return "cluster" if self.in_cluster else "workspace"

    @cached_property
    def streams(self) -> Size:
        return self.stream_waves != NO_STREAM

    @cached_property
    def is_low(self) -> Size:
        return pick(self.ping_pong | self.wide, False, self.tile_m <= self.gemm.low_heights[-1])

    @cached_property
    def weight_rows(self) -> Size:
        """The rows on the weights' side of a stage."""
        extra = self.gemm.extra_rows
        return self.tile_n + pick(self.is_low, extra, 0) if extra else self.tile_n

    @property
    def loaded_bytes(self) -> Size:
        """The bytes that are loaded into each stage."""
        gemm = self.gemm
        return self.weight_rows * gemm.row_bytes + self.tile_rows * (gemm.x_boxes * STEP_BYTES)

    @cached_property
    def consumer_warps(self) -> Size:
        others = pick(self.wide & (self.tile_n == 3 * SLAB_ROWS), 12, 8)
        return pick(self.is_low, 4 * ceil_div(self.weight_rows, SLAB_ROWS), others)

    @cached_property
    def sharing_blocks(self) -> Size:
        return self.share_m * self.share_n

    @cached_property
    def rows_of_a_matrix(self) -> Size:
        """The rows of workers' tiles in one matrix of the batch."""
        return ceil_div(self.gemm.m, self.tile_m * self.share_m)

    @cached_property
    def grid(self) -> tuple[Size, Size]:
        """The rows and columns of workers' tiles."""
        columns = ceil_div(self.gemm.n, self.tile_n * self.share_n)
        return self.gemm.batch * self.rows_of_a_matrix, columns

    @cached_property
    def tile_rows(self) -> Size:
        return self.tile_rows_at(self.gemm.m)

    @cached_property
    def _row_tiles_and_multiple(self) -> tuple[Size, Size]:
        tiles = self.rows_of_a_matrix * self.share_m
        return tiles, pick(self.tma_bytes > 0, 16, pick(tiles > 1, 4, self.share_n))

    def tile_rows_at(self, m: Size) -> Size:
        """The rows of x in a tile. The tiles share them evenly, since TMA is slow to fill rows that
        are out of bounds.

        Each tile starts at a multiple of 4 rows, which aligns its block scales for TMA. TMA stores
        16 rows at a time, and loads an MN-major x in whole boxes.
        """
        if not self.gemm.x_is_k_major:
            return self.tile_m
        tiles, multiple = self._row_tiles_and_multiple
        return round_up(ceil_div(m, tiles), multiple)

    @cached_property
    def tiles(self) -> Size:
        return self.grid[0] * self.grid[1]

    @cached_property
    def steps(self) -> Size:
        tail = self.gemm.tail_steps
        return self.gemm.steps + (pick(self.is_low, 0, tail) if tail else 0)

    @cached_property
    def wave(self) -> Size:
        return most(1, self.blocks * self.blocks_per_sm // self.sharing_blocks)

    @cached_property
    def split_tiles(self) -> Size:
        left_over = self.tiles % self.wave
        streamed = least(self.tiles, left_over + self.stream_waves * self.wave)
        return pick(self.streams & (left_over > 0), streamed, pick(self.splits > 1, self.tiles, 0))

    @cached_property
    def pieces(self) -> Size:
        enough = most(self.split_tiles, self.split_tiles * self.steps // FEWEST_PIECE_STEPS)
        return pick(self.streams, least(self.wave, enough), self.split_tiles * self.splits)

    @cached_property
    def workers(self) -> Size:
        """The workers to launch. A cluster that reduces has one inbox in each block, so each of
        its blocks does only one piece."""
        items = self.pieces + self.tiles - self.split_tiles
        return pick(self.in_cluster, items, least(items, self.wave))

    @property
    def warp_accumulator_bytes(self) -> Size:
        return 4 * pick(self.is_low, 16 * self.tile_m, self.tile_m // 8 * self.tile_n)

    @cached_property
    def piece_length(self) -> tuple[Size, Size]:
        """The steps of a piece, as a numerator and a denominator."""
        is_cut = self.streams & (self.pieces > 0)
        return pick(is_cut, self.split_tiles, 1) * self.steps, pick(
            is_cut, self.pieces, self.splits
        )

    @property
    def is_countable(self) -> Size:
        """Whether the kernel can count its steps in 31 bits. Floats keep NumPy from wrapping."""
        reach = most(1.0 * self.pieces * self.piece_length[0], 1.0 * self.tiles * self.steps)
        return reach < 2**31

    def objections(self) -> Iterator[str]:
        """Why one tiling cannot run at any M. Without these, it needs only to be countable."""
        gemm = self.gemm
        widest = min(128, gemm.most_rows - gemm.extra_rows)
        if self.is_low and self.tile_n > widest:
            yield f"a tile_m of up to {gemm.low_heights[-1]} needs a tile_n of at most {widest}"
        if not self.instance:
            tiles = ", ".join(dict.fromkeys(map(str, gemm.tall_tiles))) or "none for this case"
            yield f"the larger tiles are {tiles}"
        if self.blocks_per_sm > 1 and self.tile_m > TWO_FIT_ROWS:
            yield f"two blocks on a multiprocessor need a tile_m of at most {TWO_FIT_ROWS}"
        if self.tile_n * gemm.row_bytes % (16 * self.share_m):
            yield "needs tile_n to be a multiple of 32 for this cluster"
        if gemm.halves and self.tile_n % 32:
            yield "needs tile_n to be a multiple of 32 for two matrices under swiglu"
        if not gemm.halves and any(rows % self.tile_n for rows in gemm.stack[:-1]):
            yield "needs tile_n to divide the rows of each matrix but the last"
        if self.splits > self.steps:
            yield f"K has too few steps of {gemm.tile_k} for that many splits"
        if self.in_cluster and self.sharing_blocks > 1:
            yield "a cluster either multicasts or reduces, not both"
        if self.in_cluster and self.splits > 8:
            yield "a cluster reduces at most 8 splits"
        if not gemm.w_is_k_major and self.tile_n % (rows := BOX_ROWS * self.share_m):
            yield f"needs tile_n to be a multiple of {rows} for this layout and cluster"
        if not gemm.x_is_k_major and self.tile_m % (rows := BOX_ROWS * self.share_n):
            yield f"needs tile_m to be a multiple of {rows} for this layout and cluster"

    def schedule(self, group_m: int) -> Schedule:
        rows, columns = self.grid
        # Each group reads all the weights again, so none is left small. Ping-pong slows down in
        # larger groups than it was asked for, so there they get smaller.
        groups = ceil_div(rows, group_m) if self.ping_pong else max(1, rows // group_m)
        group = ceil_div(rows, groups)
        last_group = (rows - 1) // group
        piece_steps, piece_share = self.piece_length
        runs = math.gcd(group, self.split_tiles, self.pieces) if self.streams else 1
        return Schedule(
            workers=self.workers,
            tiles=self.tiles,
            split_tiles=self.split_tiles,
            pieces=self.pieces,
            steps=divisor(self.steps),
            piece_steps=divisor(piece_steps),
            piece_share=divisor(piece_share),
            group_tiles=divisor(group * columns),
            group_rows=divisor(group),
            last_group_rows=divisor(rows - last_group * group),
            last_group=last_group,
            runs=runs,
            run_tiles=divisor(max(1, self.split_tiles // runs)),
            ends_with_first=self.streams and rows > 1,
        )
