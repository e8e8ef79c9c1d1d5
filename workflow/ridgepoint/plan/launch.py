"""One call of a kernel variant, as plain data that any device can run.

Arguments name buffers, and are bound to addresses later. A Python `int` is a C `int`, a `float` a
C `float`, and a tuple a struct.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from ridgepoint.errors import Unsupported
from ridgepoint.plan.buffers import Buffer, Distribution
from ridgepoint.plan.card import Card

MAX_THREADS = 1024
MAX_GRID = (2**31 - 1, 65535, 65535)


@dataclass(frozen=True)
class Pointer:
    buffer: str


@dataclass(frozen=True)
class Int64:
    value: int


@dataclass(frozen=True)
class Float64:
    value: float


@dataclass(frozen=True)
class TensorMap:
    """A two-dimensional buffer, which the copy engine reads in boxes of (rows, columns)."""

    buffer: str
    box: tuple[int, int]
    swizzle_bytes: int = 128
    l2_promotion_bytes: int = 128


Argument = int | float | Int64 | Float64 | Pointer | TensorMap | tuple["Argument", ...]


@dataclass(frozen=True)
class Launch:
    """`chainable` promises that the kernel waits for the previous one before it touches anything
    but constants, so that it may be launched early."""

    kernel: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    arguments: tuple[Argument, ...]
    shared_bytes: int = 0
    chainable: bool = False
    cluster: int = 1  # Blocks along x.


@dataclass(frozen=True)
class Memset:
    """Zeroes a buffer."""

    buffer: str


@dataclass(frozen=True)
class Columns:
    """Some columns of a two-dimensional buffer."""

    buffer: str
    first: int
    count: int


@dataclass(frozen=True)
class Matmul:
    """y = alpha x wᵀ + addend through cuBLASLt, with the algorithm at place `choice` of its
    heuristic's list, or the one saved in `algorithm`. `layout` says which of x and w are stored
    transposed, and the matrices of a `batch` lie below one another.

    With `search_s`, the algorithms come from a search of that many seconds instead of the list.
    """

    x: str | Columns
    w: str
    y: str
    workspace: str
    x_scale: str | None = None
    w_scale: str | None = None
    y_scale: str | None = None
    scaling: str = "tensor"  # Or row, or block.
    fast_accumulation: bool = False
    choice: int = 0
    layout: str = "nt"
    alpha: float = 1.0
    addend: str | Columns | None = None
    beside: bool = False  # On a second stream, at the same time as the step after it.
    batch: int = 1
    algorithm: str = ""  # Its 64 bytes in hexadecimal, which hold for one version of cuBLAS.
    search_s: float = 0


@dataclass(frozen=True)
class GemmEx:
    """y = x w through cuBLAS's older interface, with a cublasGemmAlgo_t. The rest is as above."""

    x: str
    w: str
    y: str
    workspace: str
    algorithm: int
    layout: str = "nt"
    batch: int = 1


@dataclass(frozen=True)
class Binding:
    """What a Foreign step is told. `library` is the path of its variant's build, if it has one.

    `copy(to, source, nbytes)` is ordered on `stream`.
    """

    buffers: Mapping[str, Buffer]
    addresses: Mapping[str, int]
    stream: int
    chained: bool
    library: str | None
    on_card: bool
    copy: Callable[[int, int, int], None]


@dataclass(frozen=True)
class Foreign:
    """An optional peer, which launches by itself. `bind` gives a function that enqueues a call.

    Where that leaves its results in memory of its own, it has a method `deliver` that brings them.
    """

    bind: Callable[[Binding], Callable[[], None]]


Step = Launch | Memset | Matmul | GemmEx | Foreign


@dataclass(frozen=True)
class Program:
    """`steps` are one call. `prepare` runs once, untimed, and fills the constants in `buffers`.

    `accuracy` tells the operation which of its error bounds the program claims to meet.
    `decision` says, for the tables, what parameters left on `auto` came to, and `waves` how
    many times its tiles fill the card.
    """

    steps: tuple[Step, ...]
    buffers: tuple[Buffer, ...] = ()
    prepare: tuple[Launch, ...] = ()
    accuracy: str = "standard"
    decision: str = ""
    waves: float | None = None


def draw_struct(
    buffer: Buffer, values: Distribution, seed: int, offset: int, stride: int = 0
) -> Argument:
    """The Draw of common/operands.cu."""
    sizes = map(Int64, (seed, offset, buffer.count, stride, buffer.shape[-1]))
    return (*sizes, int(values.law), Float64(values.a), Float64(values.b))


def buffers_named(argument: Argument) -> set[str]:
    if isinstance(argument, tuple):
        return set().union(*map(buffers_named, argument))
    return {argument.buffer} if isinstance(argument, Pointer | TensorMap) else set()


def matmuls(program: Program) -> list[Matmul]:
    return [step for step in program.steps if isinstance(step, Matmul)]


def with_matmuls(program: Program, chosen: Iterable[Matmul]) -> Program:
    left = iter(chosen)
    steps = (next(left) if isinstance(step, Matmul) else step for step in program.steps)
    return replace(program, steps=tuple(steps))


def ceil_div(total: int, part: int) -> int:
    return -(-total // part)


def round_up(total: int, multiple: int) -> int:
    return ceil_div(total, multiple) * multiple


def three_dimensions(sizes: tuple[int, ...]) -> tuple[int, ...]:
    return (*sizes, 1, 1)[:3]


def require(condition: bool, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def require_fit(program: Program, card: Card) -> None:
    for launch in (*program.prepare, *program.steps):
        if not isinstance(launch, Launch):
            continue
        threads = math.prod(launch.block)
        require(
            threads <= MAX_THREADS,
            f"needs {threads} threads a block; the card allows {MAX_THREADS}",
        )
        require(
            launch.shared_bytes <= card.shared_bytes_per_block,
            f"needs {launch.shared_bytes} bytes of shared memory a block; "
            f"the card allows {card.shared_bytes_per_block}",
        )
        require(
            all(size <= limit for size, limit in zip(launch.grid, MAX_GRID, strict=False)),
            f"needs a grid of {launch.grid}; the card allows {MAX_GRID}",
        )
