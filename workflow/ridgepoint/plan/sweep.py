"""Expands an experiment into its cases and its variants' parameter sets."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from ridgepoint.plan.config import ConfigMistake, Experiment, Place, as_list, unknown
from ridgepoint.plan.floor import all_variants
from ridgepoint.plan.operation import LIBRARY_KINDS, Case, Operation, Parameter, Value, Variant

FLAGS = "nvcc_flags"
LARGEST_FP32 = 3.4e38
# nvcc hands its arguments to a shell, so nothing that a shell would expand may pass.
_PLAIN_FLAGS = re.compile(r"(-[\w=,.+:/ -]+)?", re.ASCII)


def canonical(content: Any) -> str:
    return json.dumps(content, sort_keys=True)


def _product(axes: Mapping[str, list[Any]]) -> Iterator[dict[str, Any]]:
    for values in itertools.product(*axes.values()):
        yield dict(zip(axes, values, strict=True))


def _distinct(maps: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return list({canonical(entry): entry for entry in maps}.values())


def _checked(value: Any, parameter: Parameter, place: Place) -> Value:
    """Compares as text, since nested `--config` values arrive as text."""
    text = str(value).lower()
    for choice in parameter.choices:
        if text == str(choice).lower():
            return choice
    allowed = [str(choice).lower() for choice in parameter.choices]
    if parameter.minimum is not None:
        if re.fullmatch(r"-?[0-9]+", text) and parameter.minimum <= int(text) < 2**31:
            return int(text)
        allowed.append(f"a whole number from {parameter.minimum} up")
    if parameter.real:
        with suppress(ValueError):
            if abs(float(text)) <= LARGEST_FP32:
                return float(text)
        allowed.append("a number")
    raise ConfigMistake(place, f"found {value!r}, which should be {' or '.join(allowed)}")


def _checked_flags(value: Any, place: Place) -> str:
    flags = " ".join(str("" if value is None else value).split())
    if not _PLAIN_FLAGS.fullmatch(flags):
        raise ConfigMistake(
            place,
            f"found {value!r}, which should be flags such as '--use_fast_math', "
            "written with letters, digits, spaces and - _ = , . + : / only",
        )
    return flags


def options_of(experiment: Experiment, operation: Operation, place: Place) -> dict[str, Value]:
    options = {name: option.default for name, option in operation.options.items()}
    for name, value in experiment.options.items():
        here = (*place, "options", name)
        if name not in options:
            raise ConfigMistake(here, unknown("option", name, options))
        options[name] = _checked(value, operation.options[name], here)
    return options


def cases_of(experiment: Experiment, operation: Operation, place: Place) -> list[Case]:
    shapes: list[dict[str, int]] = []
    for index, axes in enumerate(experiment.shapes):
        here = (*place, "shapes", index)
        for name in axes:
            if name not in operation.dimensions:
                raise ConfigMistake((*here, name), unknown("dimension", name, operation.dimensions))
        if missing := [name for name in operation.dimensions if name not in axes]:
            raise ConfigMistake(here, f"{operation.name} also needs {', '.join(missing)}")
        shapes += _product({name: axes[name] for name in operation.dimensions})
    options = options_of(experiment, operation, place)
    return [Case(shape, options) for shape in _distinct(shapes)]


def parameter_sets(
    variant: Variant, sweep: Iterable[Mapping[str, Any] | None] = (None,), place: Place = ()
) -> list[dict[str, Value]]:
    """An empty entry stands for the default sweep. In any other, what is not named is default."""
    defaults = {name: parameter.default for name, parameter in variant.parameters.items()}
    if variant.source:
        defaults[FLAGS] = ""

    def values(name: str, given: Any, here: Place) -> list[Value]:
        if name not in defaults:
            raise ConfigMistake(here, unknown(f"parameter of {variant.name}", name, defaults))
        if name == FLAGS:
            return [_checked_flags(value, here) for value in as_list(given)]
        return [_checked(value, variant.parameters[name], here) for value in as_list(given)]

    sets: list[dict[str, Value]] = []
    for index, entry in enumerate(sweep):
        for axes in (entry,) if entry else variant.sweep:
            checked = {name: values(name, axes[name], (*place, index, name)) for name in axes}
            sets += [defaults | chosen for chosen in _product(checked)]
    return _distinct(sets)


def entrants_of(
    experiment: Experiment, operation: Operation, place: Place
) -> list[tuple[Variant, dict[str, Value]]]:
    """The chosen variants and peers. Floors always take part; naming one changes its sweep."""
    variants = all_variants(operation)
    peers = [name for name, variant in variants.items() if variant.kind in LIBRARY_KINDS]
    kernels = [name for name in variants if name not in peers]
    for key, what, known in (("variants", "variant", kernels), ("peers", "peer", peers)):
        for name in getattr(experiment, key) or ():
            if name not in known:
                raise ConfigMistake((*place, key, name), unknown(what, name, known))

    parameters = {FLAGS, *(name for variant in variants.values() for name in variant.parameters)}
    for name in experiment.compare:
        if name not in parameters:
            raise ConfigMistake((*place, "compare"), unknown("parameter", name, sorted(parameters)))

    sweeps = experiment.variants or {}
    chosen = {
        *(sweeps or kernels),
        *(
            (name for name in peers if not variants[name].on_request)
            if experiment.peers is None
            else experiment.peers
        ),
        *(name for name, variant in variants.items() if variant.kind == "floor"),
    }
    return [
        (variant, params)
        for name, variant in variants.items()
        if name in chosen
        for params in parameter_sets(variant, sweeps.get(name, [None]), (*place, "variants", name))
    ]


def series_of(variant: Variant, params: Mapping[str, Value], compare: Iterable[str]) -> str:
    """What is ranked and drawn as one."""
    names = [*variant.series, *(name for name in sorted(compare) if name in params)]
    traits = ", ".join(f"{name} {str(params[name]) or 'none'}" for name in dict.fromkeys(names))
    if variant.kind == "floor":
        return "floor"
    return f"{variant.name} ({traits})" if traits else variant.name
