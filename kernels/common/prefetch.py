"""The Python side of prefetch.cuh."""

from ridgepoint.spec.arguments import U32, Pointer, Struct


class Prefetch(Struct):
    weights: Pointer | None = None
    apart: int = 0
    steps: int = 1
    step_bytes: U32 = 0
    tile_bytes: U32 = 0
    pieces: int = 0
    bytes: int = 0
    evict_first: int = 0
