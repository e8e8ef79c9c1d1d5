"""The one list of the GEMM pipeline's tiles, and the kernels that are compiled from it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from ridgepoint.spec.case import Params
from ridgepoint.spec.launch import ceil_div

SLAB_ROWS = 64  # kSlabRows in tile.cuh.
LOW_TILES_N = tuple(range(16, 129, 16))
TMA_PARTS = {"direct": 0, "tma": 1, "tma_halves": 2}  # For each value of `store`.

# The main loops of main_loop.cuh: sums stay in wgmma's accumulators, or move to FP32 each step.
Loop = Literal["accumulating", "promoting"]
Tiles = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Instance:
    """A tile that is compiled as a kernel. A low tile's width is chosen at launch, so it has no
    `tile_n`. The heuristic passes over one that is `on_request`, unless `tile_n` names it."""

    tile_m: int
    tile_n: int | None = None
    only: Loop | None = None
    on_request: bool = False
    ping_pong: bool = False

    def is_allowed(self, params: Params) -> bool:
        widths = LOW_TILES_N if self.tile_n is None else (self.tile_n,)
        return (
            params["tile_m"] in ("auto", self.tile_m)
            and (not self.on_request if params["tile_n"] == "auto" else params["tile_n"] in widths)
            and self.ping_pong == is_ping_pong(params)
        )


# Each width needs its wgmma in include/ptx/wgmma.cuh. Promoting takes two sets of accumulators,
# which leaves no registers for more than 192 columns.
INSTANCES = (
    Instance(16),
    Instance(32),
    Instance(64),
    Instance(128, 256, "accumulating"),
    Instance(128, 128),
    Instance(128, 64),
    Instance(128, 96, "promoting"),
    Instance(128, 144, "promoting"),
    Instance(128, 160, "promoting"),
    Instance(128, 192),
    Instance(256, 128, "promoting"),
    *(Instance(128, width, "accumulating", on_request=True) for width in (160, 208, 224)),
    *(Instance(128, width, "accumulating", ping_pong=True) for width in (64, 128, 192)),
)
LOW_TILES_M = tuple(instance.tile_m for instance in INSTANCES if instance.tile_n is None)


def is_ping_pong(params: Params) -> bool:
    return bool(params.get("consumers") == "ping_pong")


def tma_parts(tile_m: int, params: Params) -> int:
    """A low tile is always stored directly."""
    return 0 if tile_m <= SLAB_ROWS else TMA_PARTS[params.get("store", "direct")]


def block_threads(consumer_warps: int, is_low: bool) -> int:
    """Beside a tall tile the two producer warps are part of a whole warpgroup, because only
    warpgroups can give up registers."""
    return 32 * (consumer_warps + (2 if is_low else 4))


def kernel_name(family: str, tile_m: int, tile_n: int | None, params: Params) -> str:
    if tile_m <= SLAB_ROWS:
        return f"{family}_m{tile_m}"
    turns = "_ping_pong" if is_ping_pong(params) else ""
    store = f"_{params['store']}" if tma_parts(tile_m, params) else ""
    return f"{family}_{tile_m}x{tile_n}{turns}{store}"


@dataclass(frozen=True)
class Family:
    """The kernels of one source file and main loop. A stage of its low tiles holds up to
    `most_rows` rows on the weights' side. `tall_widths` narrows its tall tiles."""

    name: str
    loop: Loop
    most_rows: int = 128
    tall_widths: tuple[int, ...] | None = None

    @cached_property
    def instances(self) -> list[Instance]:
        usable = (instance for instance in INSTANCES if instance.only in (None, self.loop))
        widths = self.tall_widths
        return [i for i in usable if widths is None or i.tile_n in (None, *widths)]

    def tall_tiles(self, params: Params) -> Tiles:
        return tuple(
            (i.tile_m, i.tile_n)
            for i in self.instances
            if i.tile_n and i.ping_pong == is_ping_pong(params)
            if not i.on_request or i.tile_n == params["tile_n"]
        )

    def _definition(self, instance: Instance, params: Params) -> str:
        tile_m, tile_n = instance.tile_m, instance.tile_n
        consumer_warps = 8 if tile_n else 4 * ceil_div(self.most_rows, SLAB_ROWS)
        threads = block_threads(consumer_warps, tile_n is None)
        # Where the accumulators are few, two blocks fit on a multiprocessor, so that a chained
        # launch can start beside the one before it.
        blocks = 2 if tile_m * threads <= 32 * 320 else 1
        name, parts = kernel_name(self.name, tile_m, tile_n, params), tma_parts(tile_m, params)
        tile = f"{tile_m}, {tile_n or 0}, {str(instance.ping_pong).lower()}"
        # A user's kernel that is `like` one of ours may define its kernels itself.
        line = f"GEMM_PIPELINE_KERNEL({name}, {threads}, {blocks}, {parts}, {tile})"
        return f"#ifdef GEMM_PIPELINE_KERNEL\n{line}\n#endif"

    def definitions(self, params: Params) -> list[str]:
        """The C++ that defines the kernels that these parameters can choose at any shape."""
        return [self._definition(i, params) for i in self.instances if i.is_allowed(params)]
