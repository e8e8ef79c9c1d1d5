"""Catches a candidate that monkey-patches the checker or the timer, whose process it shares."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from types import FunctionType
from typing import Any

from ridgepoint.errors import UserError

GUARDED = (
    "cuda.bindings.driver",
    "ridgepoint.catalog.tampering",
    "ridgepoint.device",
    "ridgepoint.measure",
    "statistics",
)


@lru_cache(1)
def _guarded(modules_loaded: int) -> tuple[list[Any], list[FunctionType]]:
    """The modules with our classes in them, and the functions of both. The argument only tells when
    to look again."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(GUARDED)]
    members = (member for module in modules for member in vars(module).values())
    classes = {m for m in members if isinstance(m, type) and m.__module__.startswith("ridgepoint.")}
    owners = [*modules, *classes]
    members = (member for owner in owners for member in vars(owner).values())
    return owners, [member for member in members if type(member) is FunctionType]


@contextmanager
def untampered() -> Iterator[None]:
    """Puts back whatever the block replaced, so that the other candidates are timed truly, and then
    raises a UserError that names it."""
    owners, functions = _guarded(len(sys.modules))
    members, codes = [vars(owner).copy() for owner in owners], [f.__code__ for f in functions]
    try:
        yield
    finally:
        changed = [
            (owner, name, old)
            for owner, before in zip(owners, members, strict=True)
            if vars(owner) != before
            for name, old in before.items()
            if vars(owner).get(name) is not old
        ]
        pairs = zip(functions, codes, strict=True)
        changed += [(each, "__code__", code) for each, code in pairs if each.__code__ is not code]
        for owner, name, old in changed:
            setattr(owner, name, old)
        if changed:
            where = f"{changed[0][0].__name__}.{changed[0][1]}"
            raise UserError(f"it replaced {where}, on which checking or timing rests")
