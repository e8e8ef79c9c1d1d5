"""PyTorch extensions that a user's file builds with `load_inline`."""

import inspect
import subprocess
import sysconfig
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any

from ridgepoint.spec.fields import as_list

# What load_inline puts before CUDA sources.
_HEADERS = ("#include <torch/types.h>", "#include <cuda.h>", "#include <cuda_runtime.h>")


class DoesNotCompile(Exception):
    pass


def _arguments(load_inline: Callable[..., Any], *given: Any, **named: Any) -> dict[str, Any]:
    bound = inspect.signature(load_inline).bind(*given, **named)
    bound.apply_defaults()
    return bound.arguments


def build_for_the_threads_stream() -> None:
    """Makes load_inline compile for the per-thread default stream. Most extensions launch on the
    default stream, and a graph cannot capture the legacy one."""
    from torch.utils import cpp_extension

    if hasattr(theirs := cpp_extension.load_inline, "__wrapped__"):
        return

    @wraps(theirs)
    def load_inline(*given: Any, **named: Any) -> Any:
        arguments = _arguments(theirs, *given, **named)
        flags = [*(arguments["extra_cuda_cflags"] or ()), "--default-stream=per-thread"]
        return theirs(**arguments | {"extra_cuda_cflags": flags})

    cpp_extension.load_inline = load_inline


def _compile(arguments: dict[str, Any], nvcc: str, arch: str) -> None:
    """Compiles the `cuda_sources` among load_inline's arguments, to find their errors. Nothing is
    linked, because a CPU build of PyTorch lacks the CUDA libraries."""
    from torch.utils import cpp_extension

    headers = () if arguments.get("no_implicit_headers") else _HEADERS
    folders = [*cpp_extension.include_paths(), sysconfig.get_path("include")]
    folders += arguments["extra_include_paths"] or ()
    flags = [*cpp_extension.COMMON_NVCC_FLAGS, *(arguments["extra_cuda_cflags"] or ())]
    for option, default in (("arch", f"-arch={arch}"), ("std=", "-std=c++20")):
        if not any(option in flag for flag in flags):
            flags.append(default)
    flags += [f"-DTORCH_EXTENSION_NAME={arguments['name']}", "-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE"]
    with tempfile.TemporaryDirectory() as folder:
        text = "\n".join((*headers, "#line 1", *as_list(arguments["cuda_sources"])))
        Path(folder, "cuda_sources.cu").write_text(text, encoding="utf-8")
        includes = [f"-I{Path(each).resolve()}" for each in folders]
        command = [nvcc, "--cubin", *flags, *includes, "cuda_sources.cu"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        lines = done.stderr.splitlines()
        raise DoesNotCompile(next((line for line in lines if "error" in line), done.stderr))


@contextmanager
def only_compiled(nvcc: str, arch: str) -> Iterator[list[str]]:
    """Makes `load_inline` only compile, for a machine with no GPU. The list gets the name of each
    extension that compiled."""
    from torch.utils import cpp_extension

    theirs, compiled = cpp_extension.load_inline, list[str]()

    def load_inline(*given: Any, **named: Any) -> None:
        if (arguments := _arguments(theirs, *given, **named))["cuda_sources"]:
            _compile(arguments, nvcc, arch)
            compiled.append(arguments["name"])

    cpp_extension.load_inline = load_inline
    try:
        yield compiled
    finally:
        cpp_extension.load_inline = theirs
