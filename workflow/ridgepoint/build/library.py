"""Compiles a peer that is a header library into a shared library. PyCUDA only makes cubins."""

import subprocess
import time
from typing import Any

from ridgepoint.build import toolchain
from ridgepoint.build.cubin import parse_resources
from ridgepoint.build.source import compiler_environment, first_error, gencode, source_options
from ridgepoint.files import kernels_root, replacing
from ridgepoint.store.jobs import Build
from ridgepoint.store.layout import Store


def compile_library(build: Build, store: Store) -> dict[str, Any]:
    start = time.monotonic()
    command = [
        str(toolchain.nvcc()[0]),
        "-shared",
        "-O3",
        "-Xcompiler",
        "-fPIC",
        "-Xptxas",
        "-v",
        gencode(build),
        f"-L{toolchain.cuda_headers().parent / 'lib'}",  # nvcc from the wheels looks in lib64.
        *source_options(build),
        *build.flags.split(),
        str(kernels_root() / build.source),
        "-o",
    ]
    try:
        with replacing(store.build(build.name, "so")) as partial:
            report = subprocess.check_output(
                [*command, partial],
                stderr=subprocess.STDOUT,
                text=True,
                env=compiler_environment(build),
            )
    except subprocess.CalledProcessError as error:
        print(error.output)
        return {"status": "compile_error", "reason": first_error(error.output), "kernels": {}}
    print(report)
    seconds = time.monotonic() - start
    return {
        "status": "ok",
        "reason": "",
        "kernels": parse_resources(report),
        "compile_seconds": seconds,
    }
