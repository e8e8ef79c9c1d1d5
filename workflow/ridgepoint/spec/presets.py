"""Presets: named lists of cases that a config can give in place of shapes."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from ridgepoint.spec.case import Params, Value
from ridgepoint.spec.parameters import Parameter


@dataclass(frozen=True)
class NamedCase:
    """One case of a preset, which a layer of the model computes `calls` times."""

    name: str
    sizes: tuple[int, ...]
    options: Mapping[str, Value]
    calls: int = 1


@dataclass(frozen=True)
class Preset:
    """Expands a model's `sizes` and `options` into the cases of one of its layers."""

    sizes: tuple[str, ...]
    options: Mapping[str, Parameter]
    cases: Callable[[Params], Iterable[NamedCase]]
