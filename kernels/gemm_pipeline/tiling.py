"""How a GEMM is cut into tiles, and how those are shared out: the Python side of schedule.cuh."""

from dataclasses import dataclass
from functools import cached_property

from ridgepoint.errors import require
from ridgepoint.spec.buffers import ITEM_BYTES
from ridgepoint.spec.case import Value
from ridgepoint.spec.launch import ceil_div, round_up

from .instances import SLAB_ROWS
from .structs import Schedule, divisor

STEP_BYTES = 128  # kSwizzleBytes
MOST_CLUSTER_BLOCKS = 8
FEWEST_PIECE_STEPS = 4  # Shorter pieces of Stream-K cost more to add up than they save.


@dataclass(frozen=True)
class Gemm:
    """What a kernel on the pipeline multiplies, and the tall tiles that it has.

    A low tile's stage holds `extra_rows` below its weight rows, and at most `most_rows` in all. A
    tall tile runs `tail_steps` further steps after K.
    """

    m: int
    n: int
    k: int
    dtype: str  # The type of the weights.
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
    """A tile size and a schedule. A worker is a cluster of `share` blocks along (M, N), whose tiles
    count as one.

    `splits` cuts every tile into that many pieces along K. With `stream_waves` instead, the tiles
    of the last, partial wave and of that many full waves are cut into one piece for each worker.
    """

    gemm: Gemm
    tile_m: int
    tile_n: int
    share: tuple[int, int]
    blocks: int  # The blocks that run at the same time.
    splits: int = 1
    in_cluster: bool = False
    stream_waves: int | None = None

    def __str__(self) -> str:
        parts = [f"tile {self.tile_m}x{self.tile_n}"]
        if self.sharing_blocks > 1:
            parts.append(f"cluster {self.cluster}")
        if self.splits > 1:
            parts.append(f"split_k {self.splits} in {self.exchange}")
        elif self.pieces:
            parts.append(f"stream_k of {self.split_tiles} tiles")
        return ", ".join(parts)

    @property
    def params(self) -> dict[str, Value]:
        """The parameter values that select this tiling."""
        tile: dict[str, Value] = {
            "tile_m": self.tile_m,
            "tile_n": self.tile_n,
            "cluster": self.cluster,
        }
        if self.splits > 1:
            return tile | {"schedule": "split_k", "splits": self.splits, "exchange": self.exchange}
        if self.stream_waves is not None and self.pieces:
            return tile | {"schedule": "stream_k", "stream_waves": self.stream_waves}
        return tile | {"schedule": "data_parallel"}

    @property
    def cluster(self) -> str:
        return f"{self.share[0]}x{self.share[1]}"

    @property
    def exchange(self) -> str:
        return "cluster" if self.in_cluster else "workspace"

    @property
    def weight_rows(self) -> int:
        """The rows on the weights' side of a stage."""
        return self.tile_n + (self.gemm.extra_rows if self.transposed else 0)

    @property
    def loaded_bytes(self) -> int:
        """The bytes that are loaded into each stage."""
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
        """The rows and columns of workers' tiles."""
        m, n = self.gemm.m, self.gemm.n
        return ceil_div(m, self.tile_m * self.share[0]), ceil_div(n, self.tile_n * self.share[1])

    @property
    def tile_rows(self) -> int:
        """The rows of x in a tile. The tiles share them evenly, since TMA is slow to fill rows that
        are out of bounds.

        Each tile starts at a multiple of 4 rows, which aligns its block scales for TMA.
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
        """The workers to launch. A cluster that reduces has one inbox in each block, so each of
        its blocks does only one piece."""
        items = self.pieces + self.tiles - self.split_tiles
        return items if self.in_cluster else min(items, self.wave)

    @property
    def warp_accumulator_bytes(self) -> int:
        return 4 * (16 * self.tile_m if self.transposed else self.tile_m // 8 * self.tile_n)

    @property
    def piece_length(self) -> tuple[int, int]:
        """The steps of a piece, as a numerator and a denominator."""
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

    def schedule(self, group_m: int) -> Schedule:
        rows, columns = self.grid
        group = min(group_m, rows)
        last_group = (rows - 1) // group
        piece_steps, piece_share = self.piece_length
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
        )
