"""Finds a kernel's symbol from the name that it has in C++."""

import re
import subprocess
from collections.abc import Iterable, Mapping

from ridgepoint.plan.mistakes import unknown


def _without_parameters(signature: str) -> str:
    signature = signature.replace("(anonymous namespace)::", "").removeprefix("void ")
    depth = 0
    for place in reversed(range(len(signature))):
        depth += {")": 1, "(": -1}.get(signature[place], 0)
        if depth == 0:
            return signature[: place + (signature[place] != "(")]
    return signature


def cxx_names(symbols: Iterable[str]) -> dict[str, str]:
    """_Z4gemmILi16EEvPf gives gemm<16>. An extern "C" kernel keeps its name."""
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
    """The compiler spells template arguments its own way, so the bare name does where it can."""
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
