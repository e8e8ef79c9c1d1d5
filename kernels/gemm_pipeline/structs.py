"""Mirrors of the structs that the GEMM pipeline's kernels take. The headers describe the fields."""

from enum import IntEnum
from functools import lru_cache

from ridgepoint.spec.arguments import I64, U32, Pointer, Struct
from ridgepoint.spec.launch import ceil_div


class Divisor(Struct):
    value: int
    multiplier: U32
    shift: int


@lru_cache(4096)
def divisor(value: int) -> Divisor:
    shift = 31 + (value - 1).bit_length()
    return Divisor(value=value, multiplier=ceil_div(1 << shift, value), shift=shift)


class Schedule(Struct):
    workers: int
    tiles: int
    split_tiles: int
    pieces: int
    steps: Divisor
    piece_steps: Divisor
    piece_share: Divisor
    group_tiles: Divisor
    group_rows: Divisor
    last_group_rows: Divisor
    last_group: int
    runs: int
    run_tiles: Divisor
    ends_with_first: int


class Reduction(IntEnum):
    IN_SLOTS = 0
    ATOMIC = 1
    IN_CLUSTER = 2


class SharedLayout(Struct):
    x_offset: int
    stage_bytes: int
    extra_offset: int
    staging_offset: int
    inbox_offset: int
    barriers_offset: int


class KernelConfig(Struct):
    packed: Pointer | None
    partials: Pointer | None
    counters: Pointer | None
    schedule: Schedule
    weight_steps: int
    packed_rows: int
    tile_rows: int
    tile_n: int
    consumer_warps: int
    stages: int
    weights_lead: int
    x_lead: int
    evict_first: int
    release_steps: int
    log_share_m: int
    log_share_n: int
    reduction: int
    resets_counters: int
    layout: SharedLayout
    early_weights: int
    prefetched_steps: int


class HeadStart(Struct):
    packed: Pointer | None
    copies: int
    packed_rows: int
    tile_n: int
    stage_bytes: int
    barriers_offset: int
    evict_first: int
    piece_steps: int
    piece_share: Divisor
    steps: Divisor


class Output(Struct):
    values: Pointer
    m: int
    n: int
    pitch: int


class Groups(Struct):
    scales: Pointer | None = None
    wide: Pointer | None = None
    counters: Pointer | None = None


class RowCopy(Struct):
    source: Pointer
    to: Pointer
    source_pitch: I64
    to_pitch: I64
    rows: I64
    row_bytes: int
    vectors: int
