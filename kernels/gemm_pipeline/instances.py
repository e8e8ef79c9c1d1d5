"""The one list of the GEMM pipeline's tiles, and the kernels that are compiled from it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Literal

from ridgepoint.spec.case import Params
from ridgepoint.spec.launch import ceil_div
from ridgepoint.spec.parameters import Parameter

from . import tuning as tunables
from .tuning import Tuning

SLAB_ROWS = 64  # kSlabRows in tile.cuh.
LOW_TILES_M = (16, 32, 64)
TWO_FIT_ROWS = 32  # Up to this tile_m, a multiprocessor has the registers for two blocks.
LOW_TILES_N = tuple(range(16, 129, 16))
ROW_STEP = 8  # wgmma's narrow operand comes in multiples of this many rows.
STRIP_BYTES = 2048  # 16 rows of 64 values: what a warp stages at a time.

# The main loops of main_loop.cuh: sums stay in wgmma's accumulators, or move to FP32 each step.
Loop = Literal["accumulating", "promoting"]


@dataclass(frozen=True)
class Instance:
    """A tile that is compiled as a kernel. A low tile's width is chosen at launch, so it has no
    `tile_n`. With `tma_bytes`, TMA stores it through so much shared memory for each warp. A wide
    tile serves every height from `fewest_rows` up to its own, in steps of ROW_STEP."""

    tile_m: int
    tile_n: int | None = None
    only: Loop | None = None
    ping_pong: bool = False
    tma_bytes: int = 0
    fewest_rows: int = 0

    def __str__(self) -> str:
        size = f"{self.tile_m}x{self.tile_n}"
        return f"{self.fewest_rows} to {size}" if self.fewest_rows else size

    @cached_property
    def heights(self) -> tuple[int, ...]:
        """A size names one tile, so the wide ones leave a height of 128 to the tall."""
        wide = range(self.fewest_rows, self.tile_m + 1, ROW_STEP)
        return tuple(rows for rows in wide if rows != 128) if self.fewest_rows else (self.tile_m,)

    def is_allowed(self, tuning: Tuning) -> bool:
        widths = LOW_TILES_N if self.tile_n is None else (self.tile_n,)
        return tuning.tile_m in ("auto", *self.heights) and tuning.tile_n in ("auto", *widths)

    def stored_by(self, store: str) -> "Instance":
        if store == "auto" or not self.tile_n or self.fewest_rows:
            return self
        return replace(self, tma_bytes=(self.tma_bytes or 2 * STRIP_BYTES) if store == "tma" else 0)


Tiles = tuple[Instance, ...]

# Each width needs its wgmma in include/ptx/wgmma.cuh. Promoting takes two sets of accumulators,
# which leaves no registers for more than 192 columns. TMA stores the tiles where that is faster.
TALL_TILES = (
    Instance(128, 256, "accumulating"),
    *(Instance(128, width, "accumulating", tma_bytes=STRIP_BYTES) for width in (128, 64)),
    *(Instance(128, width, "promoting") for width in (128, 64)),
    *(Instance(128, width) for width in (96, 144, 160, 192)),
    Instance(256, 128, "promoting", tma_bytes=STRIP_BYTES),
    *(Instance(128, width, "accumulating") for width in (208, 224)),
    *(
        Instance(height, 128, "accumulating", ping_pong=True, tma_bytes=2 * STRIP_BYTES)
        for height in (128, 64)
    ),
)
# The registers for the accumulators limit the height of a wide tile.
WIDE_TILES = (
    Instance(120, 256, "accumulating", fewest_rows=56),
    Instance(192, 192, "accumulating", fewest_rows=72),
    Instance(248, 128, "accumulating", fewest_rows=72),
    Instance(120, 256, "promoting", fewest_rows=56),
    Instance(112, 192, "promoting", fewest_rows=72),
    Instance(168, 128, "promoting", fewest_rows=72),
)


def consumers_of(tuning: Tuning) -> tuple[bool, ...]:
    """The values of `ping_pong` that the tuning allows."""
    return (False, True) if tuning.consumers == "auto" else (tuning.consumers == "ping_pong",)


def block_threads(consumer_warps: int, is_low: bool) -> int:
    """Beside any but a low tile, the two producer warps are part of a whole warpgroup, because only
    warpgroups can give up registers."""
    return 32 * (consumer_warps + (2 if is_low else 4))


def kernel_name(family: str, tile: Instance, store: str) -> str:
    if not tile.tile_n:
        return f"{family}_m{tile.tile_m}"
    if tile.fewest_rows:
        return f"{family}_n{tile.tile_n}"
    consumers, named_store = "_ping_pong" if tile.ping_pong else "", store in ("direct", "tma")
    return f"{family}_{tile.tile_m}x{tile.tile_n}{consumers}" + (f"_{store}" if named_store else "")


@dataclass(frozen=True)
class Family:
    """The kernels of one source file and main loop. A stage of its low tiles holds up to
    `most_rows` rows on the weights' side. `tall_widths` narrows its tall tiles, and leaves out the
    wide ones. To save compiling, the heuristic passes over the widths `on_request`, unless
    `tile_n` names one."""

    name: str
    loop: Loop
    most_rows: int = 128
    tall_widths: tuple[int, ...] | None = None
    on_request: tuple[int, ...] = (208, 224)
    low_heights: tuple[int, ...] = LOW_TILES_M

    @cached_property
    def instances(self) -> list[Instance]:
        large = TALL_TILES + WIDE_TILES
        if self.tall_widths is not None:
            large = tuple(each for each in TALL_TILES if each.tile_n in self.tall_widths)
        usable = (instance for instance in large if instance.only in (None, self.loop))
        return [*map(Instance, self.low_heights), *usable]

    def offered(self, tuning: Tuning) -> Iterator[Instance]:
        for each in self.instances:
            is_named = each.tile_n not in self.on_request or each.tile_n == tuning.tile_n
            can_run = not each.fewest_rows or (tuning.store != "tma" and tuning.may_leave_whole)
            if is_named and can_run and each.ping_pong in consumers_of(tuning):
                yield each.stored_by(tuning.store)

    def tall_tiles(self, tuning: Tuning, suits_tma: bool = True, takes_wide: bool = True) -> Tiles:
        """The tall tiles, and also the wide ones if the case `takes_wide`. `suits_tma` is kSuitsTma
        of the output."""
        return _tall_tiles(self, tuning, suits_tma, takes_wide)

    def _definition(self, instance: Instance, store: str) -> str:
        tile_m, tile_n = instance.tile_m, instance.tile_n
        consumer_warps = 8 if tile_n else 4 * ceil_div(self.most_rows, SLAB_ROWS)
        if instance.fewest_rows and tile_n == 3 * SLAB_ROWS:
            consumer_warps = 12
        threads = block_threads(consumer_warps, tile_n is None)
        # Where the accumulators are few, two blocks fit on a multiprocessor, so that a chained
        # launch can start beside the one before it.
        blocks = 2 if tile_m * threads <= TWO_FIT_ROWS * 320 else 1
        name = kernel_name(self.name, instance, store)
        tile = f"{tile_m}, {tile_n or 0}, {str(instance.ping_pong).lower()}, {instance.fewest_rows}"
        return f"GEMM_PIPELINE_KERNEL({name}, {threads}, {blocks}, {instance.tma_bytes}, {tile})"

    def definitions(self, params: Params) -> list[str]:
        """The C++ that defines the kernels that these parameters can choose at any shape."""
        tuning = Tuning.of(params)
        return [
            self._definition(i, tuning.store) for i in self.offered(tuning) if i.is_allowed(tuning)
        ]


@lru_cache(256)
def _tall_tiles(family: Family, tuning: Tuning, suits_tma: bool, takes_wide: bool) -> Tiles:
    large = (each for each in family.offered(tuning) if each.tile_n)
    tall = (each for each in large if takes_wide or not each.fewest_rows)
    return tuple(each if suits_tma else replace(each, tma_bytes=0) for each in tall)


def parameters(*families: Family, fewest_stages: int) -> dict[str, Parameter]:
    tiles = [instance for family in families for instance in family.instances]
    widths = {*LOW_TILES_N, *(tile.tile_n for tile in tiles if tile.tile_n)}
    heights = {height for tile in tiles for height in tile.heights}
    return tunables.parameters(heights, widths, fewest_stages)
