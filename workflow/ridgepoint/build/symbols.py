"""Finds a kernel's symbol from the name that it has in C++, and links a program to its build."""

import re
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any

from ridgepoint.errors import CannotBeCalled
from ridgepoint.spec.arguments import Inferred
from ridgepoint.spec.buffers import Buffer
from ridgepoint.spec.launch import HostCall, Launch, Program
from ridgepoint.spec.mistakes import unknown
from ridgepoint.spec.signature import doubtful_pointers, inferred, plain_name, typed, with_stream


def _without_parameters(signature: str) -> str:
    signature = signature.replace("(anonymous namespace)::", "").removeprefix("void ")
    depth = 0
    for place in reversed(range(len(signature))):
        depth += {")": 1, "(": -1}.get(signature[place], 0)
        if depth == 0:
            return signature[: place + (signature[place] != "(")]
    return signature


def _with_plain_functions(name: str) -> str:
    """Writes functions among template arguments as a source does: `&(float f<float>(float))`
    becomes `f<float>`."""
    before, found, after = name.rpartition("&(")
    if not found:
        return name
    depths = list(accumulate((letter in "(<") - (letter in ")>") for letter in after))
    end = depths.index(-1)
    start = max((i + 1 for i in range(end) if after[i] == " " and not depths[i]), default=0)
    return _with_plain_functions(before + _without_parameters(after[start:end]) + after[end + 1 :])


def demangled(symbols: Iterable[str]) -> dict[str, str]:
    """The full signature of each symbol that is one of C++."""
    if not (mangled := [symbol for symbol in symbols if symbol.startswith("_Z")]):
        return {}
    signatures = subprocess.check_output(["c++filt", *mangled], text=True).splitlines()
    return dict(zip(mangled, signatures, strict=True))


def cxx_names(symbols: Iterable[str]) -> dict[str, str]:
    """The C++ name of each symbol: _Z4gemmILi16EEvPf gives gemm<16>. An extern "C" kernel keeps
    its name."""
    names = {symbol: symbol for symbol in symbols}
    return names | {
        symbol: _with_plain_functions(_without_parameters(text))
        for symbol, text in demangled(names).items()
    }


def _spelling(name: str) -> str:
    return re.sub(r"[\s&]|(?<=\d)[ul]+\b|^::", "", name)


def find_symbol(name: str, names: Mapping[str, str], or_the_only: bool) -> str:
    """The symbol of a kernel. The compiler spells template arguments in its own way, so a name
    also matches without them if only one kernel has it. With `or_the_only`, any name matches a
    build's only kernel."""
    if or_the_only and len(names) == 1:
        return next(iter(names))
    for same in (_spelling, plain_name):
        found = [symbol for symbol, known in names.items() if same(known) == same(name)]
        if len(found) == 1:
            return found[0]
    if not names:
        raise CannotBeCalled("the source has no kernel; a template needs `kernel: name<arguments>`")
    if not name:
        raise CannotBeCalled(f"set `kernel` to one of: {', '.join(names.values())}")
    raise CannotBeCalled(unknown("or ambiguous kernel", name, names.values()))


def linked(
    program: Program, built: Mapping[str, Any], or_the_only: bool, operands: Iterable[Buffer] = ()
) -> tuple[Program, str]:
    """The program with its kernels' symbols, and with arguments of the types that they take; and a
    description of any operand that goes to a pointer of another type. `built` is the result of its
    build."""
    names, doubts = built["names"], list[str]()
    by_name = {operand.name: operand for operand in operands}

    def link(step: Any) -> Any:
        if isinstance(step, HostCall):
            key = name = step.name
            step = replace(step, number=built["launchers"].index(name))
        elif isinstance(step, Launch):
            key = (
                step.kernel
                if step.kernel in names
                else find_symbol(step.kernel, names, or_the_only)
            )
            step, name = replace(step, kernel=key), names[key]
        else:
            return step
        if (types := built["signatures"].get(key)) is None:
            return step
        given = step.arguments
        if given and isinstance(usual := given[0], Inferred):
            named = inferred(name, usual, types, built["parameter_names"].get(plain_name(name), ()))
            doubts.append(f"with no `arguments`, {name} is given {', '.join(named)}")
            given = tuple(named.values())
        if isinstance(step, HostCall):
            given = with_stream(given, types)
        step = replace(step, arguments=typed(name, given, types))
        doubts.extend(doubtful_pointers(name, step.arguments, types, by_name))
        return step

    steps, prepare = (tuple(map(link, part)) for part in (program.steps, program.prepare))
    program = replace(program, steps=steps, prepare=prepare)
    for name in sorted(by_name.keys() - program.buffers_used):
        doubts.append(f"{name} is in neither `arguments` nor `constant_memory`")
    return program, "; ".join(doubts)
