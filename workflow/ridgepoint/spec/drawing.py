"""The launch that fills a buffer with random values, in harness/operands.cu."""

from ridgepoint.spec.arguments import F64, I64, U64, Struct
from ridgepoint.spec.buffers import Buffer, Distribution


class Draw(Struct):
    seed: U64
    offset: I64
    count: I64
    stride: I64
    columns: I64
    law: int
    a: F64
    b: F64


def draw_argument(
    buffer: Buffer, values: Distribution, seed: int, offset: int, stride: int = 0
) -> Draw:
    """`stride` is the distance in bytes between two copies of the buffer."""
    stored = buffer.as_stored
    return Draw(
        seed=seed,
        offset=offset,
        count=stored.count,
        stride=stride,
        columns=stored.shape[-1],
        law=values.law,
        a=values.a,
        b=values.b,
    )
