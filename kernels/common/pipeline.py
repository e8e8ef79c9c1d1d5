"""The tunables and the launch of a kernel on pipeline.cuh. See docs/gemm_pipeline.md."""

import itertools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ridgepoint.plan.buffers import Buffer, Role
from ridgepoint.plan.card import Card
from ridgepoint.plan.launch import (
    Argument,
    Int64,
    Launch,
    Memset,
    Pointer,
    Program,
    TensorMap,
    ceil_div,
)
from ridgepoint.plan.operation import Parameter, Params

from .heuristic import CLUSTERS, LOW_TILES_M, LOW_TILES_N
from .tiling import SLAB_ROWS, STEP_BYTES, Tiling, divisor

LAYOUTS = ("row_major", "packed")
STAGING_PITCH = 144  # kStagingPitch
IN_SLOTS, ATOMIC, IN_CLUSTER = range(3)  # Reduction
FEWEST_STAGES, MOST_STAGES = 3, 32  # Where `stages` is auto.
# Stages of this many bytes, in each of that many blocks or more, cover memory's latency.
BYTES_IN_FLIGHT, BUSY_BLOCKS = 72 << 10, 112
FEWEST_IN_FLIGHT = {"packed": 3, "row_major": 4}
X_LEAD = 2  # x may be this many stages ahead of the weights in flight.
PACKED = "w_packed"
_DECISION = re.compile(
    r"tile (?P<tile_m>\d+)x(?P<tile_n>\d+)(, cluster (?P<cluster>\w+))?"
    r"(, split_k (?P<splits>\d+) in (?P<exchange>\w+)|, (?P<schedule>stream_k) of \d+ tiles)?"
    r", (?P<stages>\d+) stages"
)

OwnBytes = Callable[[Tiling, int], int]  # The operation's own shared memory, for so many stages.


def _auto(*choices: int | str, minimum: int | None = None) -> Parameter:
    return Parameter("auto", ("auto", *choices), minimum)


def parameters(tall_tiles: Iterable[tuple[int, int]], fewest_stages: int) -> dict[str, Parameter]:
    heights, widths = zip(*tall_tiles, strict=True)
    return {
        "weights": Parameter("row_major", LAYOUTS),
        "tile_m": _auto(*sorted({*LOW_TILES_M, *heights})),
        "tile_n": _auto(*sorted({*LOW_TILES_N, *widths})),
        "stages": _auto(minimum=fewest_stages),
        "in_flight": _auto(minimum=1),
        "schedule": _auto("data_parallel", "split_k", "stream_k"),
        "splits": _auto(minimum=1),
        "stream_waves": _auto(minimum=0),
        "exchange": _auto("cluster", "workspace"),
        "reduction": Parameter("deterministic", ("deterministic", "atomic")),
        "counters": Parameter("self_resetting", ("self_resetting", "memset")),
        "cluster": _auto(*CLUSTERS),
        "group_m": Parameter(8, minimum=1),
        "blocks": _auto(minimum=1),
        "l2_promotion": Parameter(256, (128, 256)),
        "cache_hint": _auto("none", "evict_first"),
        "head_start": Parameter(2, minimum=0),
        "release_steps": Parameter(4, minimum=0),
    }


def decided(decision: str) -> Params:
    """The parameters that a Pipeline's text stands for."""
    found = _DECISION.match(decision)
    assert found, decision
    given = {name: int(v) if v.isdecimal() else v for name, v in found.groupdict().items() if v}
    return {"cluster": "1x1", "schedule": "split_k" if found["splits"] else "data_parallel"} | given


@dataclass(frozen=True)
class Pipeline:
    """A tiling with its ring, and all else that the tunables decide."""

    tiling: Tiling
    stages: int
    own_bytes: int
    params: Params

    def __str__(self) -> str:
        return f"{self.tiling}, {self.stages} stages"

    @property
    def shared_memory(self) -> tuple[tuple[int, ...], int]:
        """The offsets that end the Plan struct, and the total."""
        tiling, warps = self.tiling, self.tiling.consumer_warps
        x_offset = (16 * warps if tiling.transposed else tiling.tile_n) * STEP_BYTES
        stage_bytes = x_offset + tiling.tile_m * STEP_BYTES
        storing_warps = tiling.tile_n // 16 if tiling.transposed else warps
        inboxes = ceil_div(storing_warps, tiling.splits) * (tiling.splits - 1)
        *offsets, total = itertools.accumulate(
            (
                self.stages * stage_bytes,
                self.own_bytes,
                warps // 4 * min(tiling.tile_m, SLAB_ROWS) * STAGING_PITCH,
                inboxes * tiling.warp_sum_bytes * tiling.in_cluster,
                8 * (3 * self.stages + warps),
            )
        )
        return (x_offset, stage_bytes, *offsets), total

    @property
    def packed(self) -> tuple[Buffer, ...]:
        """What pack_stage fills, with a block for each entry of its first dimension. Or nothing."""
        tiling, gemm = self.tiling, self.tiling.gemm
        shape = (tiling.grid[1] * tiling.share[1] * gemm.steps, tiling.tile_n, gemm.tile_k)
        buffer = Buffer(PACKED, shape, gemm.dtype, Role.CONSTANT)
        return (buffer,) if self.params["weights"] == "packed" else ()

    def packing(self, name: str) -> tuple[Launch, ...]:
        """For a pack_weights that takes row-major weights, their rows and the bytes of each."""
        gemm = self.tiling.gemm
        sizes = (gemm.n, gemm.k * gemm.item_bytes, self.tiling.tile_n)
        return tuple(
            Launch("pack_weights", b.shape[:1], (128,), (Pointer(name), Pointer(b.name), *sizes))
            for b in self.packed
        )

    @property
    def workspace(self) -> tuple[Buffer, ...]:
        """The partial sums and the counters, where blocks meet in global memory."""
        tiling, atomic = self.tiling, self.params["reduction"] == "atomic"
        if tiling.in_cluster or not tiling.pieces:
            return ()
        warps = tiling.sharing_blocks * tiling.consumer_warps
        slots = (
            tiling.split_tiles + (0 if atomic else tiling.pieces),
            warps,
            tiling.warp_sum_bytes // 4,
        )
        counters_role = Role.SCRATCH if self.params["counters"] == "memset" else Role.STATE
        return (
            Buffer("partials", slots, "fp32", Role.STATE if atomic else Role.SCRATCH),
            Buffer("counters", (tiling.split_tiles, warps, 4), "u8", counters_role),
        )

    @property
    def _memset(self) -> bool:
        return bool(self.workspace) and self.params["counters"] == "memset"

    @property
    def _in_flight(self) -> int:
        if self.params["in_flight"] != "auto":
            return min(self.stages, int(self.params["in_flight"]))
        tiling = self.tiling
        if not tiling.transposed or tiling.grid[0] > 1:
            return self.stages
        blocks = min(BUSY_BLOCKS, tiling.workers * tiling.sharing_blocks)
        enough = ceil_div(BYTES_IN_FLIGHT * BUSY_BLOCKS, blocks * tiling.loaded_bytes)
        return min(self.stages, max(enough, FEWEST_IN_FLIGHT[self.params["weights"]]))

    @property
    def _evicts_first(self) -> bool:
        hint, read_once = self.params["cache_hint"], self.tiling.grid[0] == 1
        return bool(hint == "evict_first" or (hint == "auto" and read_once))

    def weights_map(self, name: str) -> TensorMap:
        box = (self.tiling.tile_n // self.tiling.share[0], self.tiling.gemm.tile_k)
        return TensorMap(name, box, l2_promotion_bytes=self.params["l2_promotion"])

    def x_map(self, name: str) -> TensorMap:
        return TensorMap(
            name, (self.tiling.tile_rows // self.tiling.share[1], self.tiling.gemm.tile_k)
        )

    def _plan_struct(self) -> Argument:
        tiling, params, in_flight = self.tiling, self.params, self._in_flight
        pointers: list[Argument] = [Pointer(buffer.name) for buffer in self.workspace]
        in_workspace = ATOMIC if params["reduction"] == "atomic" else IN_SLOTS
        return (
            Pointer(PACKED) if self.packed else Int64(0),
            *(pointers or [Int64(0), Int64(0)]),
            tiling.schedule(params["group_m"]),
            tiling.gemm.steps,
            tiling.tile_rows,
            tiling.tile_n,
            tiling.consumer_warps,
            self.stages,
            in_flight,
            min(self.stages, in_flight + X_LEAD),
            self._evicts_first,
            params["release_steps"],
            *(blocks.bit_length() - 1 for blocks in tiling.share),
            IN_CLUSTER if tiling.in_cluster else in_workspace,
            not self._memset,
            *self.shared_memory[0],
        )

    def _head_start_struct(self) -> Argument:
        """It takes a block's number for its piece, and reads along one row of tiles."""
        tiling = self.tiling
        length, share = tiling.piece_length
        a_piece_each = tiling.sharing_blocks == 1 and tiling.pieces >= tiling.workers
        one_row = tiling.grid[0] == tiling.share[0] == 1 and tiling.steps == tiling.gemm.steps
        copies = min(self.params["head_start"], self._in_flight, length // share)
        _, stage_bytes, *_, barriers_offset = self.shared_memory[0]
        return (
            Pointer(PACKED) if self.packed else Int64(0),
            copies if one_row and (tiling.pieces == 0 or a_piece_each) else 0,
            *(tiling.tile_n, stage_bytes, barriers_offset, self._evicts_first),
            *(length, divisor(share), divisor(tiling.steps)),
        )

    def program(self, family: str, *arguments: Argument) -> Program:
        """The kernel takes a HeadStart, a Plan and then `arguments`. The caller adds packing."""
        tiling = self.tiling
        launch = Launch(
            f"{family}_{tiling.kernel_suffix}",
            (tiling.workers * tiling.sharing_blocks,),
            (32 * (tiling.consumer_warps + (2 if tiling.transposed else 4)),),
            (self._head_start_struct(), self._plan_struct(), *arguments),
            self.shared_memory[1],
            chainable=not self._memset,
            cluster=tiling.splits if tiling.in_cluster else tiling.sharing_blocks,
        )
        return Program(
            (Memset("counters"), launch) if self._memset else (launch,),
            self.workspace + self.packed,
            decision=str(self),
            waves=tiling.tiles / tiling.wave,
        )


def first_that_fits(
    ranked: list[Tiling], params: Params, card: Card, own_bytes: OwnBytes = lambda *_: 0
) -> Pipeline:
    """With as deep a ring as there is room for, where `stages` is auto."""

    def ring(tiling: Tiling, stages: int) -> Pipeline:
        return Pipeline(tiling, stages, own_bytes(tiling, stages), params)

    def fits(pipeline: Pipeline) -> bool:
        return pipeline.shared_memory[1] <= card.shared_bytes_per_block

    auto = params["stages"] == "auto"
    least, most = (FEWEST_STAGES, MOST_STAGES) if auto else (params["stages"],) * 2
    tiling = next((tiling for tiling in ranked if fits(ring(tiling, least))), ranked[0])
    deepest_first = (ring(tiling, stages) for stages in range(most, least, -1))
    return next(filter(fits, deepest_first), ring(tiling, least))
