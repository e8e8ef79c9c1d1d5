"""How a GEMM is cut into tiles, and how those are shared out: the Python side of schedule.cuh."""

from dataclasses import dataclass
from functools import cached_property

from ridgepoint.plan.buffers import ITEM_BYTES
from ridgepoint.plan.launch import Argument, ceil_div, require, round_up

STEP_BYTES = 128  # kSwizzleBytes
SLAB_ROWS = 64  # kSlabRows
MOST_CLUSTER_BLOCKS = 8
FEWEST_PIECE_STEPS = 4  # Shorter pieces of Stream-K cost more to add up than they save.


def divisor(value: int) -> Argument:
    shift = 31 + (value - 1).bit_length()
    multiplier = ceil_div(1 << shift, value)
    return value, multiplier - (1 << 32), shift  # The multiplier's bits, as a signed number.


@dataclass(frozen=True)
class Gemm:
    """What a kernel on the shared pipeline multiplies, and the tiles that it has for that.

    A low tile, of up to 64 rows of x, has `extra_rows` below its weight rows, and at most
    `most_rows` in all. A tall one is among `tall_tiles`, and runs `tail_steps` beyond K.
    """

    m: int
    n: int
    k: int
    dtype: str  # Of the weights.
    tall_tiles: tuple[tuple[int, int], ...]
    extra_rows: int = 0
    most_rows: int = 128
    tail_steps: int = 0

    @property
    def item_bytes(self) -> int:
        return ITEM_BYTES[self.dtype]

    @property
    def tile_k(self) -> int:
        return STEP_BYTES // self.item_bytes

    @property
    def steps(self) -> int:
        return ceil_div(self.k, self.tile_k)


@dataclass(frozen=True)
class Tiling:
    """A worker is a cluster of `share` blocks along (M, N), whose tiles count as one.

    `splits` cuts every tile into that many pieces. With `stream_waves` set instead, the tiles that
    do not fill a wave, and that many full waves, are cut into a piece for each worker.
    """

    gemm: Gemm
    tile_m: int
    tile_n: int
    share: tuple[int, int]
    blocks: int  # That run at a time.
    splits: int = 1
    in_cluster: bool = False
    stream_waves: int | None = None

    def __str__(self) -> str:
        text = f"tile {self.tile_m}x{self.tile_n}"
        if self.sharing_blocks > 1:
            text += f", cluster {self.share[0]}x{self.share[1]}"
        if self.splits > 1:
            return (
                f"{text}, split_k {self.splits} in {'cluster' if self.in_cluster else 'workspace'}"
            )
        return f"{text}, stream_k of {self.split_tiles} tiles" if self.pieces else text

    @property
    def kernel_suffix(self) -> str:
        return f"m{self.tile_m}" if self.transposed else f"{self.tile_m}x{self.tile_n}"

    @property
    def weight_rows(self) -> int:
        """In a stage."""
        return self.tile_n + self.gemm.extra_rows * self.transposed

    @property
    def loaded_bytes(self) -> int:
        """Into each stage."""
        return (self.weight_rows + self.tile_rows) * STEP_BYTES

    @property
    def consumer_warps(self) -> int:
        return 4 * ceil_div(self.weight_rows, SLAB_ROWS) if self.transposed else 8

    @property
    def transposed(self) -> bool:
        return self.tile_m <= SLAB_ROWS

    @property
    def sharing_blocks(self) -> int:
        return self.share[0] * self.share[1]

    @cached_property
    def grid(self) -> tuple[int, int]:
        """In workers' tiles."""
        m, n = self.gemm.m, self.gemm.n
        return ceil_div(m, self.tile_m * self.share[0]), ceil_div(n, self.tile_n * self.share[1])

    @property
    def tile_rows(self) -> int:
        """The tiles share x's rows evenly, since the copy engine is slow to fill in missing ones.

        Each starts at a multiple of 4, where its block scales can be copied from.
        """
        tiles = self.grid[0] * self.share[0]
        return round_up(ceil_div(self.gemm.m, tiles), 4 if tiles > 1 else self.share[1])

    @property
    def tiles(self) -> int:
        return self.grid[0] * self.grid[1]

    @property
    def steps(self) -> int:
        return self.gemm.steps + (0 if self.transposed else self.gemm.tail_steps)

    @property
    def wave(self) -> int:
        return max(1, self.blocks // self.sharing_blocks)

    @cached_property
    def split_tiles(self) -> int:
        if self.stream_waves is None:
            return self.tiles if self.splits > 1 else 0
        left_over = self.tiles % self.wave
        return left_over and min(self.tiles, left_over + self.stream_waves * self.wave)

    @cached_property
    def pieces(self) -> int:
        if self.stream_waves is None:
            return self.split_tiles * self.splits
        enough = max(self.split_tiles, self.split_tiles * self.steps // FEWEST_PIECE_STEPS)
        return min(self.wave, enough)

    @property
    def workers(self) -> int:
        """A block of a split cluster has one inbox, and so does one piece."""
        items = self.pieces + self.tiles - self.split_tiles
        return items if self.in_cluster else min(items, self.wave)

    @property
    def warp_sum_bytes(self) -> int:
        return 4 * (16 * self.tile_m if self.transposed else self.tile_m // 8 * self.tile_n)

    @property
    def piece_length(self) -> tuple[int, int]:
        """In steps, as a fraction."""
        if self.stream_waves is None or not self.pieces:
            return self.steps, self.splits
        return self.split_tiles * self.steps, self.pieces

    def require_valid(self) -> None:
        gemm = self.gemm
        if self.transposed:
            most = min(128, gemm.most_rows - gemm.extra_rows)
            require(self.tile_n <= most, f"a tile_m of up to 64 needs a tile_n of at most {most}")
        else:
            tiles = ", ".join(f"{m}x{n}" for m, n in gemm.tall_tiles) or "none for this case"
            require((self.tile_m, self.tile_n) in gemm.tall_tiles, f"the tall tiles are {tiles}")
        require(
            self.splits <= self.steps, f"K has too few steps of {gemm.tile_k} for that many splits"
        )
        if self.in_cluster:
            require(self.sharing_blocks == 1, "a cluster either multicasts or reduces, not both")
            require(self.splits <= MOST_CLUSTER_BLOCKS, "a cluster reduces at most 8 splits")
        reach = max(self.pieces * self.piece_length[0], self.tiles * self.steps)
        sizes = (gemm.m, gemm.n, gemm.k * gemm.item_bytes)
        edge = max(map(round_up, sizes, (2 * self.tile_m, 4 * self.tile_n, STEP_BYTES)))
        require(max(reach, edge) < 2**31, "has too many steps to count in 31 bits")

    def schedule(self, group_m: int) -> Argument:
        """The Schedule struct."""
        rows, columns = self.grid
        group = min(group_m, rows)
        last_group = (rows - 1) // group
        divisors = (
            self.steps,
            *self.piece_length,
            group * columns,
            group,
            rows - last_group * group,
        )
        return (
            self.workers,
            self.tiles,
            self.split_tiles,
            self.pieces,
            *map(divisor, divisors),
            last_group,
        )
