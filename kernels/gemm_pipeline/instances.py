"""The one list of the GEMM pipeline's tiles, and the kernels that are compiled from it."""

from dataclasses import dataclass

from ridgepoint.spec.case import Params
from ridgepoint.spec.launch import ceil_div

SLAB_ROWS = 64  # kSlabRows in tile.cuh.
LOW_TILES_N = tuple(range(16, 129, 16))


@dataclass(frozen=True)
class Instance:
    """A tile that is compiled as a kernel. A low tile's width is chosen at launch, so it has no
    `tile_n`. `item_bytes` are the operand sizes whose main loops can run it."""

    tile_m: int
    tile_n: int | None = None
    item_bytes: tuple[int, ...] = (1, 2)

    @property
    def widths(self) -> tuple[int, ...]:
        return LOW_TILES_N if self.tile_n is None else (self.tile_n,)


# Each width needs its wgmma in include/ptx/wgmma.cuh. FP8 holds two sets of accumulators, which
# leaves no registers for 128x256. The 16-bit main loop takes one slab for each warpgroup, not two.
INSTANCES = (
    Instance(16),
    Instance(32),
    Instance(64),
    Instance(128, 256, item_bytes=(2,)),
    Instance(128, 128),
    Instance(128, 64),
    Instance(128, 96, item_bytes=(1,)),
    Instance(128, 144, item_bytes=(1,)),
    Instance(128, 160, item_bytes=(1,)),
    Instance(128, 192),
    Instance(256, 128, item_bytes=(1,)),
)
LOW_TILES_M = tuple(instance.tile_m for instance in INSTANCES if instance.tile_n is None)


def block_threads(consumer_warps: int, is_low: bool) -> int:
    """Beside a tall tile the two producer warps are part of a whole warpgroup, because only
    warpgroups can give up registers."""
    return 32 * (consumer_warps + (2 if is_low else 4))


def kernel_name(family: str, tile_m: int, tile_n: int | None) -> str:
    return f"{family}_m{tile_m}" if tile_m <= SLAB_ROWS else f"{family}_{tile_m}x{tile_n}"


@dataclass(frozen=True)
class Family:
    """The kernels of one source file. A stage of its low tiles holds up to `most_rows` rows on the
    weights' side. `tall_widths` narrows its tall tiles."""

    name: str
    item_bytes: int
    most_rows: int = 128
    tall_widths: tuple[int, ...] | None = None

    @property
    def instances(self) -> list[Instance]:
        usable = (instance for instance in INSTANCES if self.item_bytes in instance.item_bytes)
        return [i for i in usable if not self.tall_widths or i.tile_n in (None, *self.tall_widths)]

    @property
    def tall_tiles(self) -> tuple[tuple[int, int], ...]:
        return tuple((i.tile_m, i.tile_n) for i in self.instances if i.tile_n)

    def _definition(self, instance: Instance) -> str:
        tile_m, tile_n = instance.tile_m, instance.tile_n
        consumer_warps = 8 if tile_n else 4 * ceil_div(self.most_rows, SLAB_ROWS)
        threads = block_threads(consumer_warps, tile_n is None)
        # Where the accumulators are few, two blocks fit on a multiprocessor, so that a chained
        # launch can start beside the one before it.
        blocks = 2 if tile_m * threads <= 32 * 320 else 1
        name, tile = kernel_name(self.name, tile_m, tile_n), f"{tile_m}, {tile_n or 0}"
        # A user's kernel that is `like` one of ours may define its kernels itself.
        line = f"GEMM_PIPELINE_KERNEL({name}, {threads}, {blocks}, {tile})"
        return f"#ifdef GEMM_PIPELINE_KERNEL\n{line}\n#endif"

    def definitions(self, params: Params) -> list[str]:
        """The C++ that defines the kernels that these parameters can choose at any shape."""
        return [
            self._definition(instance)
            for instance in self.instances
            if params["tile_m"] in ("auto", instance.tile_m)
            and params["tile_n"] in ("auto", *instance.widths)
        ]
