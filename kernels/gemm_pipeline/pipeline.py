"""The launch of a kernel on the GEMM pipeline: its shared memory, its workspace and its
arguments."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from ridgepoint.spec.arguments import Int64, NoMap, Pointer, Struct, TensorMap
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.card import Card
from ridgepoint.spec.launch import Decision, Launch, Memset, Program, ceil_div, round_up
from ridgepoint.spec.rows import derived
from ridgepoint.spec.site import Site

from ..common.prefetch import Prefetch
from ..common.stack import SUFFIXES
from . import early_start
from .heuristic import ExtraUs, ranked_tilings
from .instances import SLAB_ROWS, Family, block_threads, kernel_name
from .structs import HeadStart, KernelConfig, Reduction, SharedLayout, divisor
from .tiling import BOX_ROWS, STEP_BYTES, Gemm, Tiling
from .tuning import Tuning

STAGING_PITCH = 144  # kStagingPitch
FEWEST_STAGES, MOST_STAGES = 3, 32  # The limits of `stages: auto`.
# Memory's latency is covered when BUSY_BLOCKS blocks each have this many bytes in flight.
BYTES_IN_FLIGHT, BUSY_BLOCKS = 72 << 10, 112
FEWEST_IN_FLIGHT = {"packed": 3, "row_major": 4}
X_LEAD = 2  # x may be this many stages ahead of the weights in flight.
HALF_AN_SM_BYTES = 114 << 10
RESERVED_BYTES = 1024  # The shared memory that CUDA keeps for each block.
HEAD_START, RELEASE_STEPS = (
    2,
    4,
)  # Where those parameters are auto, and the GEMM does not start early.
PREFETCHED_STEPS = 3  # While a kernel waits. More would slow the one that it waits for.
ATOMIC_PIECES = 4  # With fewer pieces of a tile, adding them with atomics gains nothing.
STRIP_ROWS = 16  # Packed weights are padded to whole strips.

# The operation's extra shared memory, for so many stages.
ExtraBytes = Callable[[Tiling, int], int]


def block_scale_bytes(tiling: Tiling, stages: int) -> int:
    return stages * 4 * max(32, int(tiling.tile_m))  # kStageScales


def packed_shape(gemm: Gemm) -> tuple[int, int, int]:
    """Strips of weight rows: all of one step, and then those of the next. No tile or M changes
    that. A last tile reads on into the next step, so spare strips follow the last, as many as the
    widest cluster of tiles can reach."""
    spare = (512 if gemm.decodes else 1024) // STRIP_ROWS
    return gemm.steps * ceil_div(gemm.n, STRIP_ROWS) + spare, STRIP_ROWS, gemm.row_bytes


@dataclass(frozen=True)
class Pipeline:
    """A tiling with the depth of its ring, the other tunables, and its site."""

    tiling: Tiling
    stages: int
    extra_bytes: int
    tuning: Tuning
    site: Site
    packed_name: str = "w_packed"

    @property
    def decision(self) -> Decision:
        tiling = self.tiling
        asked = self.tuning.store
        store = "" if asked in ("", "auto") or tiling.is_low else f", store {asked}"
        return Decision(
            label=f"{tiling}, {self.stages} stages{store}",
            params=tiling.params | {"stages": self.stages},
            waves=tiling.tiles / tiling.wave,
            splits_k=tiling.pieces > 0,
        )

    @property
    def _staging_bytes(self) -> int:
        tiling, warps = self.tiling, int(self.tiling.consumer_warps)
        rows = int(tiling.tile_m) if tiling.is_low else SLAB_ROWS
        return warps * int(tiling.tma_bytes) or warps // 4 * rows * STAGING_PITCH

    @cached_property
    def layout(self) -> SharedLayout:
        tiling, warps = self.tiling, self.tiling.consumer_warps
        rows = 16 * warps if tiling.is_low else tiling.tile_n
        x_offset = round_up(rows * tiling.gemm.row_bytes, 1024)
        stage_bytes = x_offset + tiling.gemm.x_boxes * tiling.tile_m * STEP_BYTES
        extra_offset = self.stages * stage_bytes
        staging_offset = round_up(extra_offset + self.extra_bytes, 1024 if tiling.tma_bytes else 1)
        inbox_offset = staging_offset + self._staging_bytes
        storing_warps = tiling.tile_n // 16 if tiling.is_low else warps
        inboxes = ceil_div(storing_warps, tiling.splits) * (tiling.splits - 1)
        inbox_bytes = inboxes * tiling.warp_accumulator_bytes if tiling.in_cluster else 0
        return SharedLayout(
            x_offset=x_offset,
            stage_bytes=stage_bytes,
            extra_offset=extra_offset,
            staging_offset=staging_offset,
            inbox_offset=inbox_offset,
            barriers_offset=inbox_offset + inbox_bytes,
        )

    @property
    def shared_bytes(self) -> int:
        """The barriers come last: three for each stage, and one for each warp's inbox."""
        return self.layout.barriers_offset + 8 * int(3 * self.stages + self.tiling.consumer_warps)

    @property
    def _atomic(self) -> bool:
        tiling = self.tiling
        pays = not tiling.in_cluster and tiling.pieces >= ATOMIC_PIECES * tiling.split_tiles > 0
        return self.tuning.reduction == "atomic" or (self.site.atomic and bool(pays))

    @property
    def _reads_early(self) -> bool:
        return not self.site.may_change(*(f"w{suffix}" for suffix in SUFFIXES))

    @cached_property
    def _tile_rows(self) -> int:
        return derived(self.tiling.gemm.m, self.tiling.tile_rows_at)

    @property
    def _packed_rows(self) -> int:
        return round_up(self._matrices[0].n, STRIP_ROWS)

    @cached_property
    def _matrices(self) -> list[Gemm]:
        gemm = self.tiling.gemm
        return [replace(gemm, n=rows) for rows in gemm.stack] or [gemm]

    @cached_property
    def packed(self) -> tuple[Buffer, ...]:
        """The buffer for each matrix of packed weights, if they are used."""
        return tuple(
            Buffer(self.packed_name + suffix, packed_shape(matrix), "u8", Role.CONSTANT)
            for matrix, suffix in zip(self._matrices, SUFFIXES, strict=False)
            if self.tuning.weights == "packed"
        )

    def packing_grid(self, rows: int) -> tuple[int]:
        """A block for each strip."""
        return (self.tiling.gemm.steps * ceil_div(rows, STRIP_ROWS),)

    def packing(self, w: Buffer) -> tuple[Launch, ...]:
        """The launch of a pack_weights kernel that takes row-major weights."""
        gemm = self.tiling.gemm
        sizes = (gemm.n, gemm.k * gemm.item_bytes, STRIP_ROWS, Int64(w.row_pitch * gemm.item_bytes))
        grid = self.packing_grid(gemm.n)
        return tuple(
            Launch("pack_weights", grid, (128,), (Pointer("w"), Pointer(b.name), *sizes))
            for b in self.packed
        )

    @cached_property
    def workspace(self) -> tuple[Buffer, ...]:
        """The partial sums and the arrival counters, if split tiles are reduced in global
        memory."""
        tiling, atomic = self.tiling, self._atomic
        if tiling.in_cluster or not tiling.pieces:
            return ()
        warps = tiling.sharing_blocks * tiling.consumer_warps
        slots = (
            tiling.split_tiles + (0 if atomic else tiling.pieces),
            warps,
            tiling.warp_accumulator_bytes // 4,
        )
        counters_role = Role.SCRATCH if self.tuning.counters == "memset" else Role.STATE
        return (
            Buffer("partials", slots, "fp32", Role.STATE if atomic else Role.SCRATCH),
            Buffer("counters", (tiling.split_tiles, warps, 4), "u8", counters_role),
        )

    @property
    def _memset(self) -> bool:
        return bool(self.workspace) and self.tuning.counters == "memset"

    @cached_property
    def _in_flight(self) -> int:
        tiling = self.tiling
        if self.tuning.in_flight != "auto":
            return min(self.stages, int(self.tuning.in_flight))
        if not tiling.is_low or tiling.grid[0] > 1:
            return self.stages
        if self.site.starts_early and (few := early_start.in_flight(tiling)):
            return min(self.stages, few)
        blocks = min(BUSY_BLOCKS, tiling.workers * tiling.sharing_blocks)
        enough = ceil_div(BYTES_IN_FLIGHT * BUSY_BLOCKS, blocks * tiling.loaded_bytes)
        fewest = FEWEST_IN_FLIGHT[self.tuning.weights] * STEP_BYTES  # For each weight row.
        return min(self.stages, max(enough, ceil_div(fewest, tiling.gemm.row_bytes)))

    @property
    def _release_steps(self) -> int:
        if self.tuning.release_steps != "auto":
            return int(self.tuning.release_steps)
        if self.site.starts_early and (early := early_start.release_steps(self.tiling)):
            return early
        return RELEASE_STEPS

    @property
    def evicts_first(self) -> bool:
        hint, read_once = self.tuning.cache_hint, self.tiling.grid[0] == 1
        return bool(hint == "evict_first" or (hint == "auto" and read_once))

    def _map(self, name: str, rows: int, is_k_major: bool, promotion: int = 128) -> TensorMap:
        gemm = self.tiling.gemm
        depth = gemm.tile_k // gemm.x_boxes
        box = (rows, depth) if is_k_major else (depth, BOX_ROWS)
        return TensorMap(name, box, 128, promotion, 0 if is_k_major else gemm.batch)

    def weights_map(self, name: str) -> TensorMap:
        rows, promotion = self.tiling.tile_n // self.tiling.share_m, self.tuning.l2_promotion
        return self._map(name, rows, self.tiling.gemm.w_is_k_major, promotion)

    def x_map(self, name: str) -> TensorMap:
        tiling = self.tiling
        promotion = 128 if tiling.is_low else self.tuning.l2_promotion
        rows = derived(self._tile_rows, lambda rows: rows // tiling.share_n)
        return self._map(name, rows, tiling.gemm.x_is_k_major, promotion)

    def y_map(self, name: str) -> TensorMap | NoMap:
        if not self.tiling.tma_bytes:
            return NoMap()
        width = math.gcd(self.tiling.tile_n, 64)  # kWidth of TmaStore.
        return TensorMap(name, (16, width), 2 * width, batch=self.tiling.gemm.batch)

    def _config(self) -> KernelConfig:
        tiling, in_flight = self.tiling, self._in_flight
        in_workspace = Reduction.ATOMIC if self._atomic else Reduction.IN_SLOTS
        return KernelConfig(
            packed=Pointer(self.packed_name) if self.packed else None,
            partials=Pointer("partials") if self.workspace else None,
            counters=Pointer("counters") if self.workspace else None,
            schedule=tiling.schedule(self.tuning.group_m),
            weight_steps=tiling.gemm.steps,
            packed_rows=self._packed_rows,
            tile_rows=self._tile_rows,
            tile_n=tiling.tile_n,
            consumer_warps=tiling.consumer_warps,
            stages=self.stages,
            weights_lead=in_flight,
            x_lead=min(self.stages, in_flight + X_LEAD),
            evict_first=self.evicts_first,
            release_steps=self._release_steps,
            log_share_m=tiling.share_m.bit_length() - 1,
            log_share_n=tiling.share_n.bit_length() - 1,
            reduction=Reduction.IN_CLUSTER if tiling.in_cluster else in_workspace,
            resets_counters=not self._memset,
            layout=self.layout,
            early_weights=self._reads_early,
            prefetched_steps=PREFETCHED_STEPS if self.packed and tiling.is_low else 0,
        )

    def _head_start(self) -> HeadStart:
        """A head start takes the block's index for its piece, and reads along one row of tiles, so
        it makes no copies in any other schedule."""
        tiling = self.tiling
        length, share = tiling.piece_length
        a_piece_each = tiling.sharing_blocks == 1 and tiling.pieces >= tiling.workers
        one_row = tiling.grid[0] == tiling.share_m == 1 and tiling.steps == tiling.gemm.steps
        usual = early_start.HEAD_START if self.site.starts_early else HEAD_START
        asked = usual if self.tuning.head_start == "auto" else self.tuning.head_start
        may_start = self._reads_early and tiling.gemm.w_is_k_major
        copies = min(asked, self._in_flight, length // share) if may_start else 0
        return HeadStart(
            packed=Pointer(self.packed_name) if self.packed else None,
            copies=copies if one_row and (tiling.pieces == 0 or a_piece_each) else 0,
            packed_rows=self._packed_rows,
            tile_n=tiling.tile_n,
            stage_bytes=self.layout.stage_bytes,
            barriers_offset=self.layout.barriers_offset,
            evict_first=self.evicts_first,
            piece_steps=length,
            piece_share=divisor(share),
            steps=divisor(tiling.steps),
        )

    @property
    def _must_be_alone(self) -> bool:
        """Blocks that start early go wherever there is room, so two may meet on a multiprocessor
        that the previous GEMM left idle, and then take far longer than all the others. Blocks
        that load their weights meanwhile make up for that."""
        tiling = self.tiling
        is_one_wave = tiling.tiles * tiling.sharing_blocks <= tiling.blocks and not tiling.pieces
        return bool(is_one_wave) and not self._reads_early

    def _prefetch(self, w: Buffer) -> Prefetch | None:
        """Stages from all over the first wave's weights, and at most one in four."""
        tiling, megabytes, read = self.tiling, self.tuning.prefetch_mb, (*self.packed, w)[0]
        if megabytes == "auto":
            megabytes = early_start.prefetch_mb(tiling)
        if not megabytes or tiling.grid[0] > 1:
            return None
        size, tiles = tiling.tile_n * STEP_BYTES, min(tiling.tiles, tiling.wave) * tiling.share_n
        stages = min(tiles * tiling.steps, w.nbytes // size)
        apart = max(4, stages * size // (megabytes * 10**6))
        return Prefetch(
            weights=Pointer(read.name),
            apart=apart,
            steps=tiling.steps,
            step_bytes=self._packed_rows * STEP_BYTES if self.packed else size,
            tile_bytes=size if self.packed else tiling.steps * size,
            pieces=stages // apart,
            bytes=size,
            evict_first=self.evicts_first,
        )

    def program(
        self, family: Family, arguments: Struct, maps: Struct, w: Buffer | None = None
    ) -> Program:
        """With the row-major weights `w`, the program also packs them, where that is asked."""
        tiling = self.tiling
        assert tiling.instance
        launch = Launch(
            kernel_name(family.name, tiling.instance, self.tuning.store),
            (tiling.workers * tiling.sharing_blocks,),
            (block_threads(tiling.consumer_warps, tiling.is_low),),
            (self._head_start(), self._config(), arguments, maps),
            max(self.shared_bytes, HALF_AN_SM_BYTES if self._must_be_alone else 0),
            chainable=not self._memset,
            cluster=tiling.splits if tiling.in_cluster else tiling.sharing_blocks,
        )
        return Program(
            (Memset("counters"), launch) if self._memset else (launch,),
            self.workspace + self.packed,
            self.packing(w) if w else (),
            atomic=self._atomic,
            decision=self.decision,
            read_early=frozenset(["w"] if self._reads_early else []),
            prefetch=self._prefetch(w) if w else None,
        )


def waiting(site: Site) -> Site:
    """The site of a kernel whose weights the launch just before it may be writing."""
    return replace(site, changing=(*site.changing, "w"))


def pipeline_for(
    gemm: Gemm,
    tuning: Tuning,
    site: Site,
    card: Card,
    *extras: ExtraUs,
    extra_bytes: ExtraBytes = lambda *_: 0,
) -> Pipeline:
    """The most promising tiling that fits in shared memory. If `stages` is auto, it gets as many
    stages as fit. `extras` give what the operation adds to the time of a tiling."""
    if site.starts_early:
        extras = (*extras, early_start.extra_us)
    ranked = ranked_tilings(gemm, tuning, card, *extras)

    def ring(tiling: Tiling, stages: int) -> Pipeline:
        return Pipeline(tiling, stages, extra_bytes(tiling, stages), tuning, site)

    def spare_bytes(pipeline: Pipeline) -> int:
        share = (card.shared_bytes_per_block + RESERVED_BYTES) // int(pipeline.tiling.blocks_per_sm)
        return share - RESERVED_BYTES - pipeline.shared_bytes

    def fits(pipeline: Pipeline) -> bool:
        return spare_bytes(pipeline) >= 0

    auto = tuning.stages == "auto"
    least, most = (FEWEST_STAGES, MOST_STAGES) if auto else (tuning.stages,) * 2
    best = ring(next(ranked), least)
    found = next(filter(fits, itertools.chain([best], (ring(t, least) for t in ranked))), best)
    spare = spare_bytes(found) // found.layout.stage_bytes
    deepest_first = (ring(found.tiling, n) for n in range(min(most, least + spare), least, -1))
    return next(filter(fits, deepest_first), found)
