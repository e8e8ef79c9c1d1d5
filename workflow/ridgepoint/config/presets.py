"""Expands a preset under `shapes` into named cases."""

from collections.abc import Mapping
from typing import Any

from ridgepoint.spec.mistakes import at, unknown
from ridgepoint.spec.parameters import Parameter, checked_value
from ridgepoint.spec.presets import NamedCase, Preset

_SIZE = Parameter(1, minimum=1)


def names_a_preset(entry: Any, presets: Mapping[str, Preset]) -> bool:
    """Whether an entry of `shapes` is a preset. Sizes are never maps, so a nested map counts as
    one even if its name is misspelt."""
    is_map = isinstance(entry, dict) and bool(presets)
    return is_map and any(key in presets or isinstance(entry[key], dict) for key in entry)


def expand(entry: Mapping[str, Any], presets: Mapping[str, Preset]) -> list[NamedCase]:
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
        named_cases = list(preset.cases(values))
        for named in named_cases:
            if max(named.sizes) >= 2**31:
                raise ValueError(f"{named.name} would have a size of {max(named.sizes):,}")
        return named_cases
