"""One call of a variant, as plain data that the GPU and the CPU executor can both run."""

import math
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ridgepoint.errors import Unsupported
from ridgepoint.spec.arguments import Argument, Pointer, Struct, TensorMap, buffers_named, mapped
from ridgepoint.spec.buffers import Buffer
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Params

MAX_THREADS = 1024
MAX_GRID = (2**31 - 1, 65535, 65535)


@dataclass(frozen=True)
class Launch:
    """One kernel launch. `chainable` promises that the kernel runs griddepcontrol.wait before it
    touches anything but constants, so that it may use programmatic dependent launch. One that
    `overlaps` follows a launch of the same call, and uses it even where the call is not chained.
    `build` is for a kernel that is not in the build of its candidate. `name` is that of its part in
    a sequence."""

    kernel: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    arguments: tuple[Argument, ...]
    shared_bytes: int = 0
    chainable: bool = False
    cluster: int = 1  # The blocks in a cluster, along x.
    cooperative: bool = False
    overlaps: bool = False
    build: str = ""
    name: str = ""


@dataclass(frozen=True)
class HostCall:
    """A call of a C++ host function that launches its own kernels. `number` is its place among
    its build's launchers."""

    name: str
    arguments: tuple[Argument, ...]
    number: int = 0


@dataclass(frozen=True)
class ToSymbol:
    """Copies a buffer to a `__constant__` variable."""

    symbol: str
    buffer: str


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
    """y = alpha x wᵀ + addend through cuBLASLt.

    It runs the algorithm saved in `algorithm`, or else number `choice` of the heuristic's list.
    With `search_s`, the algorithms come from a search of that many seconds instead of that list.
    `layout` says which of x and w are stored transposed. The matrices of a `batch` lie below one
    another.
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
    beside: bool = False  # It runs on a second stream, beside the step after it.
    batch: int = 1
    algorithm: str = ""  # Its 64 bytes in hexadecimal, which hold for one version of cuBLAS.
    search_s: float = 0
    bias: str | None = None  # It is added to each row of y.
    gelu: bool = False  # GELU is applied last, after the bias and the addend.


@dataclass(frozen=True)
class GemmEx:
    """y = x w through cublasGemmEx, with a cublasGemmAlgo_t. The other fields are as in Matmul."""

    x: str
    w: str
    y: str
    workspace: str
    algorithm: int
    layout: str = "nt"
    batch: int = 1


@dataclass(frozen=True)
class Binding:
    """What an ExternalCall gets to work with.

    `copy(to, source, nbytes)` is
    ordered on `stream`. `kept` is for what steps prepare and may share, until the operands change.
    `in_order(call)` runs a function that enqueues work on `stream`, after the steps before it.
    `nvcc` is the compiler's path, where there is no card.
    """

    buffers: Mapping[str, Buffer]
    addresses: Mapping[str, int]
    stream: int
    chained: bool
    on_card: bool
    copy: Callable[[int, int, int], None]
    kept: dict[Hashable, Any] = field(default_factory=dict)
    in_order: Callable[[Callable[[], None]], None] = operator.call
    nvcc: str = ""


@dataclass(frozen=True)
class ExternalCall:
    """A step that launches its own kernels, such as a PyTorch function.

    `bind` returns a function that enqueues one call. If that function leaves its results in memory
    that it allocated, it also has a method `deliver`, which copies them to the outputs. If `bind`
    `prepares` something from the constants' values, its function serves only while those stay.
    `name` and the buffers that it `uses` describe it in a plot of a call's launches. With
    `default_stream`, its stream is the thread's default one.
    """

    bind: Callable[[Binding], Callable[[], None]]
    prepares: bool = False
    name: str = "function"
    uses: tuple[str, ...] = ()
    default_stream: bool = False


Step = Launch | HostCall | ToSymbol | Memset | Matmul | GemmEx | ExternalCall


@dataclass(frozen=True)
class Decision:
    """What a variant chose for one case.

    `label` is for people to read. `params` holds the values that repeat the choice for parameters
    that were `auto`. `waves` is how many times the tiles fill the card, and `splits_k` says whether
    several blocks share a tile along K.
    """

    label: str = ""
    params: Params = field(default_factory=dict, hash=False)
    waves: float | None = None
    splits_k: bool = False


@dataclass(frozen=True)
class Program:
    """`steps` are one call. `prepare` runs once, untimed, and fills the constants in `buffers`.
    `constants` are untimed too. A variable has one copy, so their operands must not rotate.

    `accuracy` selects the error bound that the program claims to meet. An `atomic` program adds
    with atomics, so that the last bits of its result can differ from call to call. A `tolerance`
    replaces the operation's. `read_early` names the constants that a chained call reads before the
    previous kernel has ended; None stands for all. `prefetch` describes the weights that the kernel
    before it, in a sequence, should bring into L2.
    """

    steps: tuple[Step, ...]
    buffers: tuple[Buffer, ...] = ()
    prepare: tuple[Launch | HostCall, ...] = ()
    accuracy: str = "standard"
    atomic: bool = False
    decision: Decision = Decision()
    tolerance: float | None = None
    constants: tuple[ToSymbol, ...] = ()
    read_early: frozenset[str] | None = None
    prefetch: Struct | None = None

    @property
    def prepares_in_python(self) -> bool:
        return any(isinstance(step, ExternalCall) and step.prepares for step in self.steps)

    @property
    def is_prepared(self) -> bool:
        """Whether some work on the weights is left out of its time."""
        return bool(self.prepare or self.constants or self.prepares_in_python)

    @property
    def buffers_used(self) -> set[str]:
        """The buffers that its kernels and launchers are given."""
        steps = (*self.prepare, *self.constants, *self.steps)
        named = buffers_named(tuple(s.arguments for s in steps if isinstance(s, Launch | HostCall)))
        return named | {step.buffer for step in steps if isinstance(step, ToSymbol)}

    @property
    def prepared_from(self) -> set[str]:
        """The operands that `prepare` reads, and which must therefore never change."""
        named = {name for launch in self.prepare for name in buffers_named(launch.arguments)}
        return named - {buffer.name for buffer in self.buffers}


def _changed(program: Program, change: Callable[[Launch], Launch]) -> Program:
    def each(steps: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(change(step) if isinstance(step, Launch) else step for step in steps)

    return replace(program, steps=each(program.steps), prepare=each(program.prepare))


def with_launches(program: Program, **fields: Any) -> Program:
    return _changed(program, lambda launch: replace(launch, **fields))


def with_builds(program: Program, builds: Mapping[str, str]) -> Program:
    """Puts the name of each part's build in place of the part's."""
    return _changed(program, lambda launch: replace(launch, build=builds[launch.build]))


def renamed(program: Program, names: Mapping[str, str]) -> Program:
    """A program of launches and memsets, with other names for some of its buffers."""

    def rename(use: Any) -> Any:
        is_named = isinstance(use, Pointer | TensorMap | Memset) and use.buffer in names
        return replace(use, buffer=names[use.buffer]) if is_named else use

    early = program.read_early
    program = replace(
        program,
        steps=tuple(map(rename, program.steps)),
        buffers=tuple(replace(b, name=names.get(b.name, b.name)) for b in program.buffers),
        read_early=early and frozenset(names.get(name, name) for name in early),
        prefetch=mapped(program.prefetch, rename),
    )
    return _changed(program, lambda step: replace(step, arguments=mapped(step.arguments, rename)))


def matmuls(program: Program) -> list[Matmul]:
    return [step for step in program.steps if isinstance(step, Matmul)]


def with_matmuls(program: Program, chosen: Iterable[Matmul]) -> Program:
    left = iter(chosen)
    steps = (next(left) if isinstance(step, Matmul) else step for step in program.steps)
    return replace(program, steps=tuple(steps))


def ceil_div(total: int, part: int) -> int:
    return -(-total // part)


def round_up(total: int, multiple: int) -> int:
    return -(-total // multiple) * multiple


def three_dimensions(sizes: tuple[int, ...]) -> tuple[int, ...]:
    return (*sizes, 1, 1)[:3]


def require_fit(program: Program, card: Card) -> None:
    """Raises Unsupported if a launch exceeds the card's limits."""
    for launch in (*program.prepare, *program.steps):
        if not isinstance(launch, Launch):
            continue
        if (threads := math.prod(launch.block)) > MAX_THREADS:
            raise Unsupported(f"needs {threads} threads a block; the card allows {MAX_THREADS}")
        if launch.shared_bytes > card.shared_bytes_per_block:
            raise Unsupported(
                f"needs {launch.shared_bytes} bytes of shared memory a block; "
                f"the card allows {card.shared_bytes_per_block}"
            )
        if any(map(operator.gt, launch.grid, MAX_GRID)):
            raise Unsupported(f"needs a grid of {launch.grid}; the card allows {MAX_GRID}")
