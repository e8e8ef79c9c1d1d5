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
from ridgepoint.spec.parameters import Parameter

Kind = Literal["own", "peer", "floor", "reference"]
LIBRARY_KINDS = ("peer", "reference")


@dataclass(frozen=True)
class Package:
    """The Python package that an optional peer needs.

    If `headers` names a folder in that package, the peer's source is compiled against it into a
    shared library, with `flags`.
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
    min_capability: int = 80
    only_arch: str | None = None
    takes: Callable[[Params, Params], None] = lambda options, params: None
    """Raises Unsupported for options and parameters that need not even be compiled."""
    package: Package | None = None
    on_request: bool = False
    """A peer that runs only in experiments that name it."""
    dispatchable: bool = True
    """Whether the dispatch table may name it."""
    packing: Params = field(default_factory=dict)
    """The parameter values that make it repack its weights beforehand, if it can."""
    instances: Callable[[Params], Iterable[str]] = lambda params: ()
    """Lines of C++ that follow the source, and define the kernels that these parameters can use."""
    templates: tuple[str, ...] = ()
    """Kernel templates to instantiate. Their arguments may name parameters and options."""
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
    def versions(self) -> str:
        return ", ".join(filter(None, (self.version, self.package.version if self.package else "")))

    def objection(self, card: Card, options: Params, params: Params) -> str:
        """Why the variant cannot run at any shape, or an empty string."""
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
