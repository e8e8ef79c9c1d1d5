"""Checks the values that a config gives to parameters, options and nvcc's flags."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ridgepoint.plan.mistakes import at
from ridgepoint.plan.operation import Parameter, Value

FLAGS, WHERE = "nvcc_flags", "where"
LARGEST_FP32 = 3.4e38
# nvcc hands its arguments to a shell, so nothing that a shell would expand may pass.
_PLAIN_FLAGS = re.compile(r"(-[\w=,.+:/ -]+)?", re.ASCII)
_PLAIN_WORD = re.compile(r"[\w.+:-]+", re.ASCII)


def _number(value: Any) -> Any:
    """Nested `--config` values arrive as text, and so do quoted ones."""
    for kind in (int, float) if isinstance(value, str) else ():
        with suppress(ValueError):
            return kind(value)
    return value


def checked_value(value: Any, parameter: Parameter) -> Value:
    number = _number(value)
    is_number = isinstance(number, int | float) and not isinstance(number, bool)
    is_number = is_number and abs(number) <= LARGEST_FP32
    if parameter.minimum is not None and is_number and number == int(number):
        if parameter.minimum <= number < 2**31:
            return int(number)
    elif parameter.real and is_number:
        return float(number)
    for fold in (str, str.lower):
        for choice in parameter.choices:
            if fold(str(value)) == fold(str(choice)) or (is_number and number == choice):
                return choice
    allowed = [str(c).lower() if isinstance(c, bool) else str(c) for c in parameter.choices]
    if parameter.minimum is not None:
        allowed.append(f"a whole number from {parameter.minimum} up")
    allowed += ["a number"] * parameter.real
    raise ValueError(f"found {value!r}, which should be {' or '.join(allowed)}")


def checked_flags(value: Any) -> str:
    flags = " ".join(str("" if value is None else value).split())
    if not _PLAIN_FLAGS.fullmatch(flags):
        raise ValueError(
            f"found {value!r}, which should be flags such as '--use_fast_math', "
            "written with letters, digits, spaces and - _ = , . + : / only"
        )
    return flags


def include_folders(flags: str) -> list[str]:
    found = re.findall(r"(?:^| )(?:-I ?|--include-path[ =])(\S+)", flags)
    return [folder for listed in found for folder in listed.split(",")]


def _parameter(values: list[Any], macro: str) -> Parameter:
    """The first value is the default. Among numbers, a sweep may then name any other."""
    values = list(map(_number, values))
    kinds = set(map(type, values))
    if kinds == {int}:
        return Parameter(values[0], minimum=min(0, *values), macro=macro)
    if kinds <= {int, float}:
        return Parameter(float(values[0]), real=True, macro=macro)
    for value in values:
        if not isinstance(value, Value) or not _PLAIN_WORD.fullmatch(str(value)):
            raise ValueError(f"found {value!r}, which should be a number or one word")
    return Parameter(values[0], tuple(values), macro=macro)


def declared_parameters(
    given: Mapping[str, list[Any]], as_macros: bool = False
) -> dict[str, Parameter]:
    parameters = {}
    for name, values in given.items():
        with at(name):
            if not (name.isidentifier() and name.isascii()) or name in (FLAGS, WHERE):
                raise ValueError("should be a name such as tile_n, and not nvcc_flags or where")
            parameters[name] = _parameter(values, name * as_macros)
            for value in values:
                checked_value(value, parameters[name])
    return parameters
