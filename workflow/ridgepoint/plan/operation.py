"""What a `kernels/<operation>/operation.py` declares."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib import metadata
from typing import TYPE_CHECKING, Any, Literal

from ridgepoint.errors import Unsupported
from ridgepoint.plan.buffers import Buffer, Role
from ridgepoint.plan.card import Card
from ridgepoint.plan.launch import Launch, Program, require

if TYPE_CHECKING:
    from numpy.typing import NDArray

Value = bool | int | float | str
Params = Mapping[str, Any]
Kind = Literal["own", "peer", "floor", "reference"]
LIBRARY_KINDS = ("peer", "reference")
Arrays = Mapping[str, "NDArray[Any]"]


@dataclass(frozen=True)
class Case:
    """One problem to solve: an operation's dimensions and options."""

    shape: dict[str, int]
    options: dict[str, Value]

    def __str__(self) -> str:
        return "x".join(str(size) for size in self.shape.values())

    def require_multiple(self, multiple: int, *dimensions: str) -> None:
        for name in dimensions:
            require(
                self.shape[name] % multiple == 0, f"needs {name} to be a multiple of {multiple}"
            )


@dataclass(frozen=True)
class Parameter:
    """Takes one of `choices`, or a whole number from `minimum` up where that is given, or if it is
    `real`, any number.

    A compile-time parameter or option reaches the source as a macro, its name in capitals.
    One with a `macro` does so under that name.
    """

    default: Value
    choices: tuple[Value, ...] = ()
    minimum: int | None = None
    compile_time: bool = False
    real: bool = False
    macro: str = ""


def macros(parameters: Mapping[str, Parameter], values: Mapping[str, Value]) -> dict[str, Value]:
    compiled = ((name, p) for name, p in parameters.items() if p.compile_time or p.macro)
    return {p.macro or name.upper(): values[name] for name, p in compiled}


def with_template_values(kernel: str, values: Params) -> str:
    """gemm<tile, float> becomes gemm<16, float>."""

    def in_cxx(word: re.Match[str]) -> str:
        value = values.get(word[0])
        if isinstance(value, bool):
            return str(value).lower()
        return str(value) if isinstance(value, Value) else word[0]

    name, bracket, arguments = kernel.partition("<")
    return name + bracket + re.sub(r"\w+", in_cxx, arguments)


@dataclass(frozen=True)
class Package:
    """What an optional peer needs. With `headers`, a folder in that package, the peer's source is
    compiled against them into a shared library, with `flags`."""

    name: str
    install: str
    headers: str = ""
    flags: str = ""

    @cached_property
    def version(self) -> str:
        """Empty where it is not installed."""
        return next((found.version for found in metadata.distributions(name=self.name)), "")


@dataclass(frozen=True)
class Variant:
    """One way to do an operation. `program` raises Unsupported where it cannot run.

    `sweep` is the default sweep: a list of products. `source` is relative to `kernels/`, and a
    library has none. `series` names parameters that make a candidate a different kind of thing
    rather than a different tuning, so that each value is ranked and drawn by itself. `takes` raises
    Unsupported for options that it cannot do, so that nothing is compiled for them. A peer
    `on_request` runs only where an experiment names it. One that is not `dispatchable` stays out
    of the dispatch table. `decided` reads a program's decision back as parameters, so that the
    table holds what was measured, whatever `auto` comes to later.

    The fields from `declared` on serve what a user declares: see declared.py. `templates` are the
    kernels to instantiate, and `version` stands for a function's code.
    """

    name: str
    source: str | None
    program: Callable[[Case, Params, Card], Program]
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    sweep: tuple[Mapping[str, Any], ...] = ({},)
    kind: Kind = "own"
    series: tuple[str, ...] = ()
    min_capability: int = 80
    only_arch: str | None = None
    takes: Callable[[Params, Params], None] = lambda options, params: None
    package: Package | None = None
    on_request: bool = False
    dispatchable: bool = True
    decided: Callable[[str], Params] = lambda decision: {}
    declared: bool = False
    condition: str = ""
    flags: str = ""
    includes: tuple[str, ...] = ()
    templates: tuple[str, ...] = ()
    on_cpu: bool = False
    version: str = ""

    @property
    def versions(self) -> str:
        return ", ".join(filter(None, (self.version, self.package.version if self.package else "")))

    def objection(self, card: Card, options: Params, params: Params) -> str:
        """Why it cannot run at any shape, or an empty string."""
        try:
            if self.kind in LIBRARY_KINDS and card.is_cpu:
                require(self.on_cpu, f"a {'function' if self.declared else 'library'} needs a GPU")
            require(
                self.only_arch in (None, card.arch),
                f"needs {self.only_arch}; the card is {card.arch}",
            )
            require(
                card.capability >= self.min_capability,
                f"needs sm_{self.min_capability} or later; the card is {card.arch}",
            )
            self.takes(options, params)
            if self.package:
                require(bool(self.package.version), f"is not installed: {self.package.install}")
        except Unsupported as reason:
            return str(reason)
        return ""


@dataclass(frozen=True)
class DeviceReference:
    """The reference as a kernel. For the given rows it fills two FP64 buffers for each output,
    `<output>.value` and `<output>.magnitude`. It finds an in-out operand as it was at first."""

    source: str
    launch: Callable[[Case, range], Launch]


@dataclass(frozen=True)
class Problem:
    """A named case of a preset, which a layer needs `calls` times."""

    name: str
    sizes: tuple[int, ...]
    options: Mapping[str, Value]
    calls: int = 1


@dataclass(frozen=True)
class Preset:
    """Stands under `shapes` for the problems of one layer of a model. All `sizes` must be given."""

    sizes: tuple[str, ...]
    options: Mapping[str, Parameter]
    problems: Callable[[Params], Iterable[Problem]]


@dataclass(frozen=True)
class Operation:
    """A problem, and the ways to solve it.

    `reference` gives, for some rows of each output, the FP64 value and the sum of the magnitudes
    of its terms. The error allowed in an element is half a step of its type, plus `error_share`
    (for a program's accuracy) of that sum. `roof` names the measured rate that limits its
    arithmetic. With `tokens`, times are also given for each token.

    A shape may leave out the last dimensions if they have `default_sizes`. `baseline` names the
    peer that a user gets without choosing. Where the dispatch table has no entry, a call takes the
    first variant in `untuned` that can run.
    """

    name: str
    dimensions: tuple[str, ...]
    options: Mapping[str, Parameter]
    operands: Callable[[Case], tuple[Buffer, ...]]
    flops: Callable[[Case], int]
    roof: Callable[[Case], str]
    reference: Callable[[Case, Arrays, range], Mapping[str, tuple["NDArray[Any]", "NDArray[Any]"]]]
    error_share: Callable[[Case, str], float]
    edge_shapes: tuple[tuple[int, ...], ...]
    variants: tuple[Variant, ...]
    device_reference: DeviceReference | None = None
    tokens: Callable[[Case], int] | None = None
    default_sizes: Mapping[str, int] = field(default_factory=dict)
    presets: Mapping[str, Preset] = field(default_factory=dict)
    baseline: str = ""
    untuned: tuple[str, ...] = ()

    def case(self, *sizes: int, **options: Value) -> Case:
        defaults = {name: option.default for name, option in self.options.items()}
        return Case(dict(zip(self.dimensions, sizes, strict=True)), defaults | options)

    @property
    def dispatchable(self) -> dict[str, Variant]:
        """The variants that a dispatch table may name."""
        contenders = (v for v in self.variants if v.kind in ("own", "peer"))
        return {v.name: v for v in contenders if v.dispatchable and not v.package}

    @property
    def in_place(self) -> bool:
        return any(o.role is Role.IN_OUT for o in self.operands(self.case(*self.edge_shapes[0])))

    def useful_bytes(self, case: Case) -> int:
        """Each operand crosses the memory bus once, or if it is updated in place, twice."""
        return sum(o.nbytes * (1 + (o.role is Role.IN_OUT)) for o in self.operands(case))
