"""Parameters and options, and the checks on the values that a config gives to them and to nvcc."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ridgepoint.spec.case import Params, Value
from ridgepoint.spec.mistakes import at

FLAGS, WHERE = "nvcc_flags", "where"
LARGEST_FP32 = 3.4e38
# nvcc hands its arguments to a shell, so nothing that a shell would expand may pass.
_PLAIN_FLAGS = re.compile(r"(-[\w=,.+:/ -]+)?", re.ASCII)
_PLAIN_WORD = re.compile(r"[\w.+:-]+", re.ASCII)


@dataclass(frozen=True)
class Parameter:
    """A tunable or an option. It takes one of `choices`; or a whole number from `minimum` up, if
    that is given; or any number `within` its range, if it is `real`.

    A `compile_time` one reaches the source as a macro with its name in capitals. One with a `macro`
    reaches it under that name.
    """

    default: Value
    choices: tuple[Value, ...] = ()
    minimum: int | None = None
    compile_time: bool = False
    real: bool = False
    macro: str = ""
    within: tuple[float, float] | None = None


def macros(parameters: Mapping[str, Parameter], values: Mapping[str, Value]) -> dict[str, Value]:
    compiled = ((name, p) for name, p in parameters.items() if p.compile_time or p.macro)
    return {p.macro or name.upper(): values[name] for name, p in compiled}


def with_template_values(kernel: str, values: Params) -> str:
    """Fills in template arguments: gemm<tile, float> becomes gemm<16, float>."""

    def in_cxx(word: re.Match[str]) -> str:
        value = values.get(word[0])
        if isinstance(value, bool):
            return str(value).lower()
        return str(value) if isinstance(value, Value) else word[0]

    name, bracket, arguments = kernel.partition("<")
    return name + bracket + re.sub(r"\w+", in_cxx, arguments)


def _number(value: Any) -> Any:
    """Converts text to a number if it is one. Quoted and nested `--config` values arrive as
    text."""
    for kind in (int, float) if isinstance(value, str) else ():
        with suppress(ValueError):
            return kind(value)
    return value


def checked_value(value: Any, parameter: Parameter) -> Value:
    if type(value) is str and value.isalpha() and value in parameter.choices:
        return value
    number = _number(value)
    is_number = isinstance(number, int | float) and not isinstance(number, bool)
    is_number = is_number and abs(number) <= LARGEST_FP32
    if parameter.minimum is not None and is_number and number == int(number):
        if parameter.minimum <= number < 2**31:
            return int(number)
    elif parameter.real and is_number:
        low, high = parameter.within or (number, number)
        if low <= number <= high:
            return float(number)
    for fold in (str, str.lower):
        for choice in parameter.choices:
            if fold(str(value)) == fold(str(choice)) or (is_number and number == choice):
                return choice
    allowed = [str(c).lower() if isinstance(c, bool) else str(c) for c in parameter.choices]
    if parameter.minimum is not None:
        allowed.append(f"a whole number from {parameter.minimum} up")
    if parameter.real:
        within = " from {:g} to {:g}".format(*parameter.within) if parameter.within else ""
        allowed.append(f"a number{within}")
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
    """The folders that the flags search. nvcc runs elsewhere, and would not find relative ones."""
    found = re.findall(
        r"(?:^| )(?:-I ?|(?:--include-path|-isystem|--system-include)[ =])(\S+)", flags
    )
    folders = [folder for listed in found for folder in listed.split(",")]
    return [*folders, "."] if re.search(r"-include[ =][^/]", flags) else folders


def _parameter(values: list[Any], macro: str) -> Parameter:
    """Infers a parameter from declared values. The first is the default. If they are numbers, a
    sweep may also name any other number."""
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
            parameters[name] = _parameter(values, name if as_macros else "")
            for value in values:
                checked_value(value, parameters[name])
    return parameters
