"""Finds a kernel's symbol from the name that it has in C++."""

import re
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ridgepoint.spec.launch import Launch, Program
from ridgepoint.spec.mistakes import unknown


def _without_parameters(signature: str) -> str:
    signature = signature.replace("(anonymous namespace)::", "").removeprefix("void ")
    depth = 0
    for place in reversed(range(len(signature))):
        depth += {")": 1, "(": -1}.get(signature[place], 0)
        if depth == 0:
            return signature[: place + (signature[place] != "(")]
    return signature


def cxx_names(symbols: Iterable[str]) -> dict[str, str]:
    """The C++ name of each symbol: _Z4gemmILi16EEvPf gives gemm<16>. An extern "C" kernel keeps
    its name."""
    names = {symbol: symbol for symbol in symbols}
    if mangled := [symbol for symbol in names if symbol.startswith("_Z")]:
        signatures = subprocess.check_output(["c++filt", *mangled], text=True).splitlines()
        names |= dict(zip(mangled, map(_without_parameters, signatures), strict=True))
    return names


def _spelling(name: str) -> str:
    return re.sub(r"\s|(?<=\d)[ul]+\b|^::", "", name)


def _stem(name: str) -> str:
    return name.partition("<")[0].rpartition("::")[2].strip()


def find_symbol(name: str, names: Mapping[str, str], or_the_only: bool) -> str:
    """The symbol of a kernel. The compiler spells template arguments in its own way, so a name
    also matches without them if only one kernel has it. With `or_the_only`, any name matches a
    build's only kernel."""
    if or_the_only and len(names) == 1:
        return next(iter(names))
    for same in (_spelling, _stem):
        found = [symbol for symbol, known in names.items() if same(known) == same(name)]
        if len(found) == 1:
            return found[0]
    if not names:
        raise LookupError("the source has no kernel; a template needs `kernel: name<arguments>`")
    if not name:
        raise LookupError(f"set `kernel` to one of: {', '.join(names.values())}")
    raise LookupError(unknown("or ambiguous kernel", name, names.values()))


def with_symbols(program: Program, names: Mapping[str, str], or_the_only: bool) -> Program:
    """The program, with each kernel's C++ name replaced by its symbol."""

    def linked(step: Any) -> Any:
        if not isinstance(step, Launch) or step.kernel in names:
            return step
        return replace(step, kernel=find_symbol(step.kernel, names, or_the_only))

    steps, prepare = (tuple(map(linked, part)) for part in (program.steps, program.prepare))
    return replace(program, steps=steps, prepare=prepare)
