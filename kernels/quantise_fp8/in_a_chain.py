"""The launch of in_a_chain.cuh."""

from ridgepoint.spec.arguments import Pointer, Struct
from ridgepoint.spec.buffers import Buffer
from ridgepoint.spec.launch import Launch, ceil_div, round_up
from ridgepoint.spec.parameters import Parameter

THREADS, BLOCK_COLUMNS = 256, 4096
PREFETCHING_BLOCKS = 128  # With few, their TMA units would hold up the GEMM beside them.
EPSILON = Parameter(1e-5, real=True, within=(1e-30, 1))
EARLY_GAIN, WAITING = {"early_gain": Parameter(True, (True, False))}, {"early_gain": False}


class Prefetch(Struct):
    weights: Pointer | None = None
    apart: int = 0
    steps: int = 1
    step_stride: int = 0
    tile_stride: int = 0
    pieces: int = 0
    bytes: int = 0
    evict_first: int = 0


NO_PREFETCH = Prefetch()


class Rows(Struct):
    wide: Pointer
    gain: Pointer | None
    values: Pointer
    scales: Pointer
    rows: int
    columns: int
    pitch: int
    epsilon: float
    early_gain: int
    prefetch: Prefetch


def launch(
    wide: Buffer,
    values: str,
    scales: str,
    epsilon: float | None = None,
    prefetch: Prefetch = NO_PREFETCH,
    early_gain: bool = False,
) -> Launch:
    """With an `epsilon`, an RMSNorm with the operand `gain` comes first."""
    (rows, columns), norms = wide.shape, epsilon is not None
    argument = Rows(
        wide=Pointer(wide.name),
        gain=Pointer("gain") if norms else None,
        values=Pointer(values),
        scales=Pointer(scales),
        rows=rows,
        columns=columns,
        pitch=wide.row_pitch,
        epsilon=epsilon or 0.0,
        early_gain=early_gain,
        prefetch=prefetch,
    )
    width, blocks = round_up(rows, 4), min(PREFETCHING_BLOCKS, prefetch.pieces)
    grid = (width, max(ceil_div(columns, BLOCK_COLUMNS), blocks // width))
    kernel = "norm_and_quantise" if norms else "quantise"
    return Launch(kernel, grid, (THREADS,), (argument,), chainable=True)
