"""Compiles a source with host launchers into a shared library. PyCUDA only makes cubins."""

import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from ridgepoint.build import cubin, pycuda_setup, toolchain
from ridgepoint.build.headers import wheel_libraries
from ridgepoint.build.signatures import PROBE, kernel_signatures, probed, probes
from ridgepoint.build.source import (
    compiler_environment,
    first_error,
    gencode,
    source_options,
    source_text,
)
from ridgepoint.build.symbols import cxx_names
from ridgepoint.errors import CannotBeCalled
from ridgepoint.files import replacing, write_text
from ridgepoint.store.jobs import Build
from ridgepoint.store.layout import Store


def _link_libraries(folder: Path) -> None:
    """A wheel has libcublas.so.13 but no libcublas.so, which `-lcublas` looks for. Nor does nvcc
    from the wheels find its own runtime."""
    runtime = (toolchain.cuda_headers().parent / "lib").glob("*.a")
    for library in (*wheel_libraries(), *runtime, pycuda_setup.STUB):
        name = library.name.partition(".so.")[0] + ".so" if ".so." in library.name else library.name
        if library.exists() and not (folder / name).exists():
            (folder / name).symlink_to(library)


def compile_library(build: Build, store: Store) -> dict[str, Any]:
    start = time.monotonic()
    command = [
        str(toolchain.nvcc()[0]),
        *("-shared", "-O3", "-Xcompiler=-fPIC", "-Xptxas=-v", "--keep", "-L."),
        "-Xcompiler=-fno-gnu-unique",  # Or two builds would share a template's static variables.
        "--default-stream=per-thread",  # A graph cannot capture the legacy one.
        "-Xlinker=--wrap=cudaDeviceSynchronize,--wrap=cudaMemset_ptds",  # See launcher.h.
        gencode(build),
        *source_options(build),
        "kernel.cu",
        *build.flags.split(),
        *("-o", "kernel.so"),
    ]
    run_path = ":".join(dict.fromkeys(str(library.parent) for library in wheel_libraries()))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _link_libraries(folder)
        write_text(folder / "kernel.cu", source_text(build) + probes(build.launchers))
        done = subprocess.run(
            command,
            cwd=folder,
            env=compiler_environment(build) | {"LD_RUN_PATH": run_path},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        print(done.stdout)
        if done.returncode:
            reason = first_error(done.stdout)
            if reason.startswith("launcher "):  # The error is in the line that names a launcher.
                reason = str(CannotBeCalled(reason))
            return {"status": "compile_error", "reason": reason, "kernels": {}}
        made = {"so": folder / "kernel.so", "cubin": next(folder.glob("kernel*.cubin"))}
        for suffix, file in made.items():
            with replacing(store.build(build.name, suffix)) as partial:
                shutil.copy(file, partial)
    compiled = cubin.parse_resources(done.stdout)
    kernels = {symbol: used for symbol, used in compiled.items() if PROBE not in symbol}
    return {
        "status": "ok",
        "reason": "",
        "kernels": kernels,
        "names": cxx_names(kernels),
        "launchers": build.launchers,
        "signatures": kernel_signatures(build, kernels) | probed(build.launchers, compiled),
        "compile_seconds": time.monotonic() - start,
    }
