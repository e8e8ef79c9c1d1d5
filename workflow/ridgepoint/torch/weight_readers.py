"""Finds the layers whose `weight` a model's own code reads, as T5 does to learn a type, and Mamba
to multiply by it. That code would go wrong on a layer of ours, and often in silence.

It reads bytecode, so it needs neither the source nor an example input. It errs towards finding
a read.
"""

import dis
import inspect
import re
from collections.abc import Iterator
from functools import cache
from types import CodeType
from typing import Any, NamedTuple

from torch import nn

# Methods that make or load a model, which happens before it is converted.
_SETS_UP = re.compile(r"(^|_)(init|initiali[sz]e|reset|resize|tie|load|from|set|prune)(_|$)")
_CONTAINERS = (nn.ModuleList, nn.ModuleDict, nn.Sequential)
_GENERIC_MODULES = ("builtins", "torch.nn.modules.module")


class Reads(NamedTuple):
    names: frozenset[str]
    """The attributes whose weight is read: `fc` for `self.fc.weight`."""
    unnamed: bool
    """Whether it also reads the weight of a variable, an element or a call's result."""


def _with_inner_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner_code(constant)


def _functions(member: Any) -> list[Any]:
    """A method or a property, and whatever its decorators wrap."""
    member = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
    if not inspect.isfunction(member):
        return []
    return [member, *_functions(getattr(member, "__wrapped__", None))]


def _is_generic(kind: type) -> bool:
    """The base classes of PyTorch and transformers read no layer's weight in a forward pass."""
    module = kind.__module__
    is_model = module.startswith("transformers.models.")
    return module in _GENERIC_MODULES or (module.startswith("transformers.") and not is_model)


def _code_of(kind: type) -> Iterator[CodeType]:
    """Of the public methods, and of the methods and global functions that they name in turn."""
    members = [
        (name, function)
        for base in kind.__mro__
        if not _is_generic(base)
        for name, member in vars(base).items()
        for function in _functions(member)
    ]
    waiting = [f for name, f in members if not name.startswith("_") and not _SETS_UP.search(name)]
    seen = set()
    while waiting:
        function = waiting.pop()
        if function in seen:
            continue
        seen.add(function)
        for code in _with_inner_code(function.__code__):
            yield code
            waiting += [f for name, f in members if name in code.co_names and name != "__init__"]
            for name in code.co_names:
                waiting += _functions(function.__globals__.get(name))


@cache
def _reads(kind: type) -> Reads:
    names: set[str] = set()
    unnamed = False
    for code in _code_of(kind):
        if "weight" not in code.co_names + code.co_consts:
            continue
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for before, step, after in zip(steps, steps[1:], steps[2:], strict=False):
            if step.argval != "weight" or step.opname not in ("LOAD_ATTR", "LOAD_CONST"):
                continue
            if after.argval == "device" or before.argrepr.split(", ")[-1] == "self":
                continue
            if before.opname == "LOAD_ATTR":
                names.add(before.argval)
            else:
                names.update(code.co_names)  # The variable may hold any attribute that is named.
                unnamed = True
    return Reads(frozenset(names), unnamed)


def _held_by(module: nn.Module) -> Iterator[nn.Module]:
    for child in module.children():
        yield from _held_by(child) if isinstance(child, _CONTAINERS) else [child]


def weight_readers(model: nn.Module) -> dict[nn.Module, str]:
    """For each module whose weight may be read, the name of the class that reads it."""
    found: dict[nn.Module, str] = {}
    for module in model.modules():
        kind: Any = type(module)
        reads = _reads(kind)
        read = list(_held_by(module)) if reads.unnamed else []
        if reads.names:
            named = module.named_modules(remove_duplicate=False)
            read += [each for name, each in named if name.rpartition(".")[2] in reads.names]
        found |= dict.fromkeys(read, kind.__name__)
    return found
