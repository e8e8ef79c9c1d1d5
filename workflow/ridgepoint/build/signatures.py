"""Asks the compiler for the types of a kernel's or a launcher's parameters.

A C++ symbol spells them out. For any other function, a kernel template is instantiated with the
function's type, so that its symbol does.
"""

import re
import subprocess
import tempfile
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from ridgepoint.build import toolchain
from ridgepoint.build.source import compiler_environment, source_options, source_text
from ridgepoint.build.symbols import demangled
from ridgepoint.files import locate
from ridgepoint.spec.signature import plain_name
from ridgepoint.store.jobs import Build

PROBE = "ridgepoint_signature"
Signatures = dict[str, list[str]]


def _parameters(signature: str) -> list[str]:
    """The types in the last pair of brackets."""
    types, depth, end = [], 0, signature.rindex(")")
    for place in range(end, -1, -1):
        depth += (signature[place] in ")>") - (signature[place] in "(<")
        if depth == 0 or (depth == 1 and signature[place] == ","):
            types.append(signature[place + 1 : end].strip())
            end = place
        if depth == 0:
            break
    return [cxx_type for cxx_type in reversed(types) if cxx_type]


def probes(names: Sequence[str]) -> str:
    """C++ whose kernels tell the types of these functions."""
    lines = [f"template <int, typename> __global__ void {PROBE}() {{}}"]
    for index, name in enumerate(names):
        lines.append(f"void* {PROBE}_{index} = (void*)&{PROBE}<{index}, decltype(&{name})>;")
    return "\n".join((*lines, ""))


def probed(names: Sequence[str], symbols: Iterable[str]) -> Signatures:
    """Reads the answers to `probes` off the compiled kernels' symbols."""
    texts = demangled(symbol for symbol in symbols if PROBE in symbol).values()
    answers = (re.search(rf"{PROBE}<(\d+), (.*\))[^)]*>\(\)$", text) for text in texts)
    return {names[int(found[1])]: _parameters(found[2]) for found in answers if found}


def _c_kernel_signatures(build: Build, names: Sequence[str]) -> Signatures:
    """Gives nothing if the probes do not compile, as for a kernel in a namespace."""
    arch = f"-arch={build.arch.replace('sm_', 'compute_')}"
    command = [str(toolchain.nvcc()[0]), "-ptx", arch, *source_options(build), *build.flags.split()]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.cu").write_text(source_text(build) + probes(names), encoding="utf-8")
        done = subprocess.run(
            [*command, "kernel.cu"],
            cwd=folder,
            env=compiler_environment(build),
            capture_output=True,
        )
        ptx = "" if done.returncode else Path(folder, "kernel.ptx").read_text(errors="replace")
    return probed(names, re.findall(r"\.entry (\w+)", ptx))


def kernel_signatures(build: Build, names: Collection[str]) -> Signatures:
    """The C++ parameter types of each kernel in a user's source, by mangled name. It is empty for a
    shipped source, whose Python already passes arguments of the right types."""
    if not build.source.startswith("./"):
        return {}
    found = {symbol: _parameters(text) for symbol, text in demangled(names).items()}
    plain = [symbol for symbol in names if symbol not in found]
    return found | (_c_kernel_signatures(build, plain) if plain else {})


def parameter_names(build: Build, functions: Iterable[str]) -> dict[str, list[str]]:
    """The names of each function's parameters, by its plain name, in a user's source. The compiler
    tells only their types, so this reads the function's definition."""
    if not build.source.startswith("./"):
        return {}
    text, found = locate(build.source).read_text(encoding="latin-1"), {}
    for name in map(plain_name, functions):
        definition = re.search(rf"\b{re.escape(name)}\s*\(([^();]*)\)\s*{{", text)
        found[name] = re.findall(r"(\w+)\s*(?:,|$)", definition[1]) if definition else []
    return found
