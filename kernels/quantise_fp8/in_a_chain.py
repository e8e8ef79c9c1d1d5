"""The launch of in_a_chain.cuh."""

from ridgepoint.spec.arguments import Pointer, Struct
from ridgepoint.spec.buffers import Buffer
from ridgepoint.spec.launch import Launch, ceil_div, round_up
from ridgepoint.spec.parameters import Parameter

THREADS, BLOCK_COLUMNS = 256, 4096
EPSILON = Parameter(1e-5, real=True, within=(1e-30, 1))


class Rows(Struct):
    wide: Pointer
    gain: Pointer | None
    values: Pointer
    scales: Pointer
    rows: int
    columns: int
    pitch: int
    epsilon: float


def launch(wide: Buffer, values: str, scales: str, epsilon: float | None = None) -> Launch:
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
    )
    grid = (round_up(rows, 4), ceil_div(columns, BLOCK_COLUMNS))
    kernel = "norm_and_quantise" if norms else "quantise"
    return Launch(kernel, grid, (THREADS,), (argument,), chainable=True)
