"""Calls an operation's functions, each with the values that its arguments name."""

import inspect
from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from typing import Any

from ridgepoint.spec.case import Case


@lru_cache(256)
def _names(function: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)


def argument_names(function: Callable[..., Any]) -> tuple[str, ...]:
    return _names(function) if isinstance(function, Hashable) else _names.__wrapped__(function)


def call_by_name(function: Callable[..., Any], offered: Mapping[str, Any]) -> Any:
    return function(**{name: offered[name] for name in argument_names(function) if name in offered})


def names_of(case: Case) -> dict[str, Any]:
    """The values that every function of an operation may ask for."""
    return {"case": case, **case.shape, **case.options}
