"""A variant: one way to compute an operation."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib import metadata
from typing import Any, Literal

from ridgepoint.errors import Unsupported, require
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params, Value
from ridgepoint.spec.launch import Program
from ridgepoint.spec.parameters import Parameter, macros, with_template_values

Kind = Literal["own", "peer", "floor", "reference"]
LIBRARY_KINDS = ("peer", "reference")


@dataclass(frozen=True)
class Package:
    """The Python package that an optional peer needs.

    If `headers` names a folder in that package, the peer's source is compiled against it, with
    `flags`.
    """

    name: str
    install: str
    headers: str = ""
    flags: str = ""

    @cached_property
    def version(self) -> str:
        """The installed version, or an empty string."""
        return next((found.version for found in metadata.distributions(name=self.name)), "")


@dataclass(frozen=True)
class Variant:
    """One way to compute an operation: a kernel, a floor, or a call into a library."""

    name: str
    source: str | None
    """The .cu file, as `files.locate` takes it. A library has none."""
    program: Callable[[Case, Params, Card], Program]
    """Gives the launches of one call, or raises Unsupported."""
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    sweep: tuple[Mapping[str, Any], ...] = ({},)
    """The default sweep: each map stands for the product of its values."""
    kind: Kind = "own"
    series: tuple[str, ...] = ()
    """Parameters whose values are ranked and drawn separately, since they are no mere tuning."""
    opt_ins: tuple[str, ...] = ()
    """Such parameters too, but a series is named after one only where it is not at its default."""
    compiled_options: tuple[str, ...] = ()
    """Options that reach its source as macros, although they do not reach all variants."""
    min_capability: int = 80
    only_arch: str | None = None
    takes: Callable[[Params, Params], None] = lambda options, params: None
    """Raises Unsupported for options and parameters that need not even be compiled."""
    package: Package | None = None
    on_request: bool = False
    """A peer that runs only in experiments that name it."""
    teaches: bool = False
    """It is a step of a ladder, and far from the card's limit."""
    dispatchable: bool = True
    """Whether the dispatch table may name it."""
    serves_ranges: bool = False
    """Whether its program may be made for a range of M: see rows.py."""
    instances: Callable[[Params], Iterable[str]] = lambda params: ()
    """Lines of C++ that follow the source, and define the kernels that these parameters can use."""
    templates: tuple[str, ...] = ()
    """Kernel templates to instantiate. Their arguments may name parameters, options and
    dimensions."""
    launchers: tuple[str, ...] = ()
    """The host functions that it calls, which may be such templates too."""
    symbols: Mapping[str, str] = field(default_factory=dict)
    """For each `__constant__` variable, the operand that fills it."""
    requires: str = ""
    """An expression. Where it is false for a dimension in a template, nothing is compiled."""
    assumes: Mapping[str, int] = field(default_factory=dict)
    """Dimensions with a default size, such as `batch`, that a user's declaration of this kernel
    never mentions. The kernel cannot know another size, so its edge shapes keep the default."""
    condition: str = ""
    """An expression. Candidates for which it is false are left out."""
    flags: str = ""
    includes: tuple[str, ...] = ()
    declared: bool = False
    """It was made from a `Kernel` or `Function` declaration."""
    on_cpu: bool = False
    """A function that also takes host arrays."""
    version: str = ""
    """The key of a function's code."""

    @property
    def defaults(self) -> dict[str, Value]:
        return {name: parameter.default for name, parameter in self.parameters.items()}

    @property
    def is_compiled(self) -> bool:
        return bool(self.source)

    def macros(self, params: Params, options: Params) -> dict[str, Value]:
        """Its own, without those that all variants of its operation get."""
        option_macros = {name.upper(): options[name] for name in self.compiled_options}
        return macros(self.parameters, params) | option_macros

    def all_instances(self, params: Params) -> set[str]:
        """Those that these parameters can use, and all that it would choose from by itself."""
        compiled = {n: params[n] for n, p in self.parameters.items() if p.compile_time or p.macro}
        return {*self.instances(params), *self.instances(self.defaults | compiled)}

    @property
    def versions(self) -> str:
        return ", ".join(filter(None, (self.version, self.package.version if self.package else "")))

    @property
    def in_python(self) -> bool:
        """Whether a call runs a user's function or a package's, and not only compiled code."""
        return bool(self.version or (self.package and not self.package.headers))

    def compiled_dimensions(self, dimensions: Iterable[str]) -> list[str]:
        """Those that are template arguments, so that each of their sizes needs a build."""
        names = (*self.templates, *self.launchers)
        return [d for d in dimensions if any(with_template_values(n, {d: 1}) != n for n in names)]

    def objection(self, card: Card, options: Params, params: Params) -> str:
        """Why the variant cannot run at any shape, or an empty string."""
        try:
            if card.is_cpu and (self.kind in LIBRARY_KINDS or not self.is_compiled):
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
