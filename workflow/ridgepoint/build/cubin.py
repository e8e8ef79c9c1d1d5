"""Compiles one build with PyCUDA, and keeps its cubin and the compiler's report."""

import os
import re
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ridgepoint.build import pycuda_setup, toolchain
from ridgepoint.build.signatures import kernel_signatures
from ridgepoint.build.source import compiler_environment, first_error, source_options, source_text
from ridgepoint.build.symbols import cxx_names
from ridgepoint.files import replacing
from ridgepoint.store.jobs import Build
from ridgepoint.store.layout import Store

_RESOURCES = {
    "registers": r"Used (\d+) registers",
    "spill_store_bytes": r"(\d+) bytes spill stores",
    "spill_load_bytes": r"(\d+) bytes spill loads",
    "stack_bytes": r"(\d+) bytes stack frame",
    "static_shared_bytes": r"(\d+) bytes smem",
}


def parse_resources(report: str) -> dict[str, dict[str, int]]:
    """Reads each kernel's resources from `ptxas -v`, which omits those that a kernel does not
    use."""
    _, *sections = re.split(r"Compiling entry function '([^']+)'", report)
    return {
        kernel: {
            name: int(found[1]) if (found := re.search(pattern, text)) else 0
            for name, pattern in _RESOURCES.items()
        }
        for kernel, text in zip(sections[::2], sections[1::2], strict=True)
    }


@contextmanager
def _compile_environment(build: Build) -> Iterator[None]:
    """Sets the environment and the temporary folder for this process, and restores both.

    PyCUDA takes no environment, and leaves its temporary folder behind when a compile fails.
    """
    environment, temporary_folder = os.environ.copy(), tempfile.tempdir
    with tempfile.TemporaryDirectory() as work:
        tempfile.tempdir = work
        planned = compiler_environment(build)
        os.environ.clear()
        os.environ.update(planned)
        try:
            yield
        finally:
            tempfile.tempdir = temporary_folder
            os.environ.clear()
            os.environ.update(environment)


def compile_cubin(build: Build, store: Store) -> dict[str, Any]:
    pycuda_setup.set_up()
    from pycuda import compiler, driver

    start = time.monotonic()
    with warnings.catch_warnings(record=True) as said, _compile_environment(build):
        warnings.simplefilter("always")  # The resource report arrives as a warning.
        try:
            cubin = compiler.compile(
                source_text(build),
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
    report = "\n".join(str(warning.message) for warning in said)
    print(report)

    with replacing(store.build(build.name, "cubin")) as partial:
        partial.write_bytes(cubin)
    names = cxx_names(kernels := parse_resources(report))
    return {
        "status": "ok",
        "reason": "",
        "kernels": kernels,
        "names": names,
        "signatures": kernel_signatures(build, names),
        "compile_seconds": time.monotonic() - start,
    }
