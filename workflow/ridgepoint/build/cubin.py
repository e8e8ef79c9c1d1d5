"""Compiles one build with PyCUDA, and keeps its cubin, its SASS and the compiler's report."""

import re
import subprocess
import tempfile
import time
import warnings
from typing import Any

from ridgepoint.build import toolchain
from ridgepoint.build.pycuda_setup import load_driver_or_stub
from ridgepoint.files import kernels_root, replacing, write_text
from ridgepoint.plan.jobs import Build
from ridgepoint.plan.store import Store

_RESOURCES = {
    "registers": r"Used (\d+) registers",
    "spill_store_bytes": r"(\d+) bytes spill stores",
    "spill_load_bytes": r"(\d+) bytes spill loads",
    "stack_bytes": r"(\d+) bytes stack frame",
    "static_shared_bytes": r"(\d+) bytes smem",
}


def parse_resources(report: str) -> dict[str, dict[str, int]]:
    """What `ptxas -v` says of each kernel. It leaves out what a kernel does not use."""
    _, *sections = re.split(r"Compiling entry function '([^']+)'", report)
    return {
        kernel: {
            name: int(found[1]) if (found := re.search(pattern, text)) else 0
            for name, pattern in _RESOURCES.items()
        }
        for kernel, text in zip(sections[::2], sections[1::2], strict=True)
    }


def first_error(output: str) -> str:
    lines = [line.strip() for line in output.splitlines() if line.strip()] or ["no message"]
    line = next((line for line in lines if re.search(r"\b(error|fatal)\b", line, re.I)), lines[0])
    return line.replace(f"{kernels_root()}/", "kernels/")


def source_options(build: Build) -> list[str]:
    """What nvcc and g++ both need to read the source."""
    values = {name: int(v) if isinstance(v, bool) else v for name, v in build.defines.items()}
    defines = [f"-D{name}={value}" for name, value in values.items()]
    return ["-std=c++17", f"-I{kernels_root() / 'include'}", f"-I{kernels_root()}", *defines]


def compile_cubin(build: Build, store: Store) -> dict[str, Any]:
    load_driver_or_stub()
    from pycuda import compiler, driver

    start = time.monotonic()
    # PyCUDA leaves its temporary folder behind when a compile fails, so it gets one inside ours.
    with warnings.catch_warnings(record=True) as said, tempfile.TemporaryDirectory() as work:
        warnings.simplefilter("always")  # The resource report arrives as a warning.
        outer, tempfile.tempdir = tempfile.tempdir, work
        try:
            cubin = compiler.compile(
                f'#include "{build.source}"\n',
                nvcc=str(toolchain.nvcc()[0]),
                options=[*source_options(build), "-Xptxas", "-v", *build.flags.split()],
                no_extern_c=True,
                arch=build.arch.replace("sm_", "compute_"),
                code=build.arch,
                cache_dir=False,  # A cached compile has no report.
            )
        except driver.CompileError as error:
            output = f"{error.stderr}\n{error.stdout}"
            print(output)
            return {"status": "compile_error", "reason": first_error(output), "kernels": {}}
        finally:
            tempfile.tempdir = outer
    report = "\n".join(str(warning.message) for warning in said)
    print(report)

    path = store.build(build.name, "cubin")
    with replacing(path) as partial:
        partial.write_bytes(cubin)
    sass = subprocess.check_output([toolchain.nvdisasm(), "--print-code", path], text=True)
    write_text(store.build(build.name, "sass"), sass)
    return {
        "status": "ok",
        "reason": "",
        "kernels": parse_resources(report),
        "compile_seconds": time.monotonic() - start,
    }
