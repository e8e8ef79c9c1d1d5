"""What an entry of `shapes` may say for an operation, and what it comes to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from ridgepoint.spec.case import Value
from ridgepoint.spec.fields import Sizes, put_into_words
from ridgepoint.spec.parameters import Parameter

Axes = dict[str, list[int]]

_SIZES: TypeAdapter[list[int]] = TypeAdapter(Sizes)


def sizes_of(value: Any) -> list[int]:
    with put_into_words():
        return _SIZES.validate_python(value)


@dataclass(frozen=True)
class Shapes:
    """A product of sizes, and the options that were given with it."""

    axes: Axes
    options: dict[str, Value] = field(default_factory=dict)


@dataclass(frozen=True)
class ShapeForm:
    """A dimension in `defaults` may be left out. `chosen` are the options that the experiment
    sets."""

    dimensions: Sequence[str]
    defaults: Mapping[str, int] = field(default_factory=dict)
    options: Mapping[str, Parameter] = field(default_factory=dict)
    chosen: Mapping[str, Value] = field(default_factory=dict)

    @property
    def needed(self) -> list[str]:
        return [name for name in self.dimensions if name not in self.defaults]

    def dimension(self, name: str) -> str | None:
        alike = (d for d in self.dimensions if d.lower() == name.lower())
        return name if name in self.dimensions else next(alike, None)
