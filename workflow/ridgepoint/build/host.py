"""Compiles the CPU executor, and a kernel's source to run on it."""

import os
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from ridgepoint.build import toolchain
from ridgepoint.build.dependencies import Dependencies
from ridgepoint.build.host_text import Unit
from ridgepoint.build.source import compiler_environment, first_error, source_text
from ridgepoint.errors import UserError
from ridgepoint.files import PACKAGE, replacing
from ridgepoint.store.jobs import Build
from ridgepoint.store.layout import Store

EXECUTOR = PACKAGE / "device" / "executor"
MOST_ATTEMPTS = 6  # Dropping one function can show the errors of another.
_COMPILE = (
    "-c",
    "-fPIC",
    "-O2",
    "-w",
    "-fno-strict-aliasing",
    "-fno-gnu-unique",  # Or two builds would share a template's static shared memory.
    "-U_FORTIFY_SOURCE",  # A fortified longjmp refuses to change stacks.
)
_FOR_A_KERNEL = (
    # Makes every load and store call a hook in executor/memory.cpp. The address sanitizer's hooks
    # would do too, but it leaves out a store that follows a load of the same place.
    "-fsanitize=thread,alignment",
    "-fpreprocessed",
    "-O1",  # A kernel spends its time in those hooks, so more would only slow the compile.
    "-g1",  # Line numbers, for the messages about races.
    # The linker then drops what no kernel reaches, such as a `main` that calls cuBLAS.
    "-fvisibility=hidden",
    "-ffunction-sections",
)
_LINK_A_KERNEL = ("-Wl,--wrap=memcpy,--wrap=memset,--gc-sections",)

# Makes the loader allocate the library's thread-local storage, where static shared memory lives.
_TOUCH_SHARED = """
static thread_local char executor_shared;
EXECUTOR_EXPORT void* executor_touch_shared() { return &executor_shared; }
"""
_USES_EXTERN_SHARED = """
extern "C" __attribute__((visibility("default"))) void executor_uses_extern_shared() {}
"""
_NARROW_TYPES = ("cuda_fp16.h", "cuda_bf16.h", "cuda_fp8.h")
_ASKS_FOR_THE_CARD = re.compile(rb"\b(__CUDA_ARCH|__CUDACC|__NVCC__|NV_IF_)")
_AS_ON_THE_CARD = """
#include <nv/target>
#undef NV_IF_TARGET
#undef NV_IF_ELSE_TARGET
#define NV_IF_TARGET(...) executor::unsupported("NV_IF_TARGET");
#define NV_IF_ELSE_TARGET NV_IF_TARGET
#define __CUDA_ARCH__ 900
#define __CUDA_ARCH_FEAT_SM90_ALL 1
#define __CUDACC__ 1
#define __CUDACC_VER_MAJOR__ 13
#define __CUDACC_VER_MINOR__ 0
#define __NVCC__ 1
"""


def _gxx(
    options: Sequence[str], source: str | None = None, environment: Mapping[str, str] = os.environ
) -> subprocess.CompletedProcess[str]:
    # The toolkit's headers come last, so that the executor's hide them.
    headers = toolchain.cuda_headers()
    reading = [f"-idirafter{headers}", f"-idirafter{headers / 'cccl'}", "-x", "c++", "-"]
    return subprocess.run(
        ["g++", "-std=c++17", *options, *(() if source is None else reading)],
        input=source,
        env={**environment, "LC_ALL": "C"},
        capture_output=True,
        encoding="latin-1",  # A letter is a byte, as in g++'s columns.
    )


def _as_bytes(text: str) -> str:
    return os.fsencode(text).decode("latin-1")


def _compile(source: str, options: Sequence[str], library: Path, linking: Sequence[str]) -> str:
    """Returns what g++ said if it failed, or else an empty string.

    Linking is a step of its own, or g++ would add its sanitizers' libraries.
    """
    with tempfile.TemporaryDirectory() as folder:
        compiled, linked = f"{folder}/unit.o", Path(folder, "unit.so")
        done = _gxx([*_COMPILE, *options, "-o", compiled], source)
        if not done.returncode:
            done = _gxx(["-shared", compiled, *linking, "-o", str(linked)])
        if done.returncode:
            print(done.stderr)
            first_error(done.stderr)  # It raises if the machine is at fault.
            return done.stderr
        with replacing(library) as partial:
            partial.write_bytes(linked.read_bytes())
    return ""


def compile_executor(library: Path) -> None:
    source = "".join(f"#include <{file.name}>\n" for file in sorted(EXECUTOR.glob("*.cpp")))
    if said := _compile(source, [f"-I{EXECUTOR}", f"-I{EXECUTOR / 'include'}"], library, ()):
        raise UserError(f"g++ cannot compile the CPU executor: {first_error(said)}")


def _prelude(read: Dependencies) -> str:
    """Makes code that asks take the branches that it takes on an H100. NVIDIA's headers of the
    narrow types are read before that, since their other branches are inline PTX."""
    if not any(_ASKS_FOR_THE_CARD.search(file.read_bytes()) for file in read.sources):
        return ""
    names = {Path(name).name for name, state in read.reads.items() if state}
    return "".join(f"#include <{n}>\n" for n in _NARROW_TYPES if n in names) + _AS_ON_THE_CARD


def compile_for_cpu(
    build: Build, read: Dependencies, names: Mapping[str, str], store: Store
) -> str:
    """Returns why the executor cannot run this build, or an empty string."""
    # A launcher's kernels may have names that no code outside can spell.
    plain = {s: name for s, name in names.items() if not (build.launchers and "<" in name)}
    entered = names if build.templates else plain
    lines = [
        _prelude(read),
        source_text(build),
        *(f"EXECUTOR_ENTRY({symbol}, {name})" for symbol, name in entered.items()),
        *(f"EXECUTOR_SYMBOL({name})" for name in build.symbols),
        _TOUCH_SHARED,
    ]
    include = EXECUTOR / "include"
    options = ["-E", "-w", "-include", str(include / "cuda_on_cpu.h"), *read.options]
    done = _gxx(options, _as_bytes("\n".join(lines)), compiler_environment(build, include))
    if done.returncode:
        return f"the CPU executor cannot run it: {first_error(done.stderr)}"
    unit = Unit.of(done.stdout, _as_bytes(str(include)))
    mark = _USES_EXTERN_SHARED if unit.uses_extern_shared else ""
    mark += unit.line_table(_as_bytes(str(toolchain.cuda_headers())))
    for _ in range(MOST_ATTEMPTS):
        library = store.build(build.name, "cpu.so")
        if not (said := _compile(unit.text + mark, _FOR_A_KERNEL, library, _LINK_A_KERNEL)):
            return ""
        if lack := unit.drop_failed_functions(said):
            return f"the CPU executor lacks {lack}"
    return f"the CPU executor cannot run it: {first_error(said)}"
