"""Compiles the CPU executor, and a kernel's unmodified source to run on it."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

from ridgepoint.build import toolchain
from ridgepoint.build.dependencies import Dependencies
from ridgepoint.build.source import compiler_environment, first_error, source_text
from ridgepoint.errors import UserError
from ridgepoint.files import PACKAGE, kernels_root, replacing
from ridgepoint.store.jobs import Build
from ridgepoint.store.layout import Store

EXECUTOR = PACKAGE / "device" / "executor"

# Makes every load and store call a hook in executor/memory.cpp. The address sanitizer's hooks would
# do too, but it leaves out a store that follows a load of the same place.
_INSTRUMENT = "-fsanitize=thread,alignment"
_WRAP = "-Wl,--wrap=memcpy,--wrap=memset"
# Makes the loader allocate the library's thread-local storage, where static shared memory lives.
_TOUCH_SHARED = """
static thread_local char executor_shared;
extern "C" void* executor_touch_shared() { return &executor_shared; }
"""
_COMMENTS_AND_STRINGS = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)
_CARD_ONLY = {
    r"\b(asm|__asm|__asm__)\b": "inline PTX",
    r"\b(__CUDA_ARCH\w*|__CUDACC\w*|__NVCC__|NV_IF_\w+)\b": "code chosen by the compiler or card",
    r"\bextern\s+__shared__\b": "extern __shared__ (ptx::dynamic_shared() works on both)",
}


def _compile(
    source: str,
    options: list[str],
    library: Path,
    *link_options: str,
    environment: Mapping[str, str] = os.environ,
) -> str:
    """Returns the compiler's first error, or an empty string.

    Linking is a step of its own, or g++ would add its sanitizers' libraries.
    """
    # The toolkit's headers come last, so that the executor's cuda_runtime.h hides the real one.
    headers = toolchain.cuda_headers()
    command = [
        "g++",
        "-c",
        "-fPIC",
        "-O2",
        "-w",
        "-fno-strict-aliasing",
        "-fno-gnu-unique",  # Or two builds would share a template's static shared memory.
        "-U_FORTIFY_SOURCE",  # Its longjmp refuses to change stacks.
        *options,
        f"-idirafter{headers}",
        f"-idirafter{headers / 'cccl'}",
        "-x",
        "c++",
        "-",
    ]
    run = partial(subprocess.run, text=True, capture_output=True, check=True, env=environment)
    try:
        with tempfile.NamedTemporaryFile(suffix=".o") as compiled, replacing(library) as linked:
            run([*command, "-o", compiled.name], input=source)
            run(["g++", "-shared", compiled.name, *link_options, "-o", str(linked)])
    except subprocess.CalledProcessError as error:
        print(error.stderr)
        return first_error(error.stderr)
    return ""


def compile_executor(library: Path) -> None:
    source = "".join(f"#include <{file.name}>\n" for file in sorted(EXECUTOR.glob("*.cpp")))
    if error := _compile(
        source, ["-std=c++17", f"-I{EXECUTOR}", f"-I{EXECUTOR / 'include'}"], library
    ):
        raise UserError(f"g++ cannot compile the CPU executor: {error}")


def _card_only_feature(sources: Iterable[Path]) -> str:
    """Names a feature that g++ might accept, but that would not behave as on the GPU."""
    for file in sources:
        is_emulated = (EXECUTOR / "include" / "ptx" / file.name).exists()
        if is_emulated and file.parent == kernels_root() / "include" / "ptx":
            continue
        code = _COMMENTS_AND_STRINGS.sub("", file.read_text(errors="replace"))
        for pattern, feature in _CARD_ONLY.items():
            if re.search(pattern, code):
                return f"{file.name} uses {feature}"
    return ""


def compile_for_cpu(
    build: Build, read: Dependencies, names: Mapping[str, str], store: Store
) -> str:
    """Returns why the executor cannot run this build, or an empty string."""
    entries = "".join(f"EXECUTOR_ENTRY({symbol}, {name})\n" for symbol, name in names.items())
    source = f"{source_text(build)}{entries}{_TOUCH_SHARED}"
    # A user's include path may hold a toolkit, whose runtime must not be read here.
    first = ["-include", str(EXECUTOR / "include" / "cuda_on_cpu.h"), "-D__CUDA_RUNTIME_H__"]
    lack = _card_only_feature(read.sources) or _compile(
        source,
        ["-std=c++17", *first, *read.options, _INSTRUMENT],
        store.build(build.name, "so"),
        _WRAP,
        environment=compiler_environment(build, EXECUTOR / "include"),
    )
    return lack and f"the CPU executor cannot run it: {lack}"
