"""Expands a preset under `shapes` into named problems."""

from collections.abc import Mapping
from typing import Any

from ridgepoint.plan.mistakes import at, unknown
from ridgepoint.plan.operation import Parameter, Preset, Problem
from ridgepoint.plan.parameters import checked_value

_SIZE = Parameter(1, minimum=1)


def names_a_preset(entry: Any, presets: Mapping[str, Preset]) -> bool:
    """Sizes are never maps, so a map within a map is one, even if it is misspelt."""
    is_map = isinstance(entry, dict) and bool(presets)
    return is_map and any(key in presets or isinstance(entry[key], dict) for key in entry)


def expand(entry: Mapping[str, Any], presets: Mapping[str, Preset]) -> list[Problem]:
    if len(entry) > 1:
        raise ValueError("a preset stands alone; put other shapes beside it in a list")
    ((name, given),) = entry.items()
    with at(name):
        if name not in presets:
            raise ValueError(unknown("preset", name, presets))
        preset = presets[name]
        parameters = dict.fromkeys(preset.sizes, _SIZE) | dict(preset.options)
        values = {key: option.default for key, option in preset.options.items()}
        for key, value in given.items() if isinstance(given, dict) else ():
            with at(key):
                if key not in parameters:
                    raise ValueError(unknown("key", key, parameters))
                values[key] = checked_value(value, parameters[key])
        if missing := [key for key in preset.sizes if key not in values]:
            raise ValueError(f"should be a map that also gives {', '.join(missing)}")
        problems = list(preset.problems(values))
        for problem in problems:
            if max(problem.sizes) >= 2**31:
                raise ValueError(f"{problem.name} would have a size of {max(problem.sizes):,}")
        return problems
