"""Builds PyCUDA, which has no wheels, on a machine with no CUDA toolkit and no driver.

It links against a stub of libcuda, made from the names in NVIDIA's headers. The stub lies on no
library path, so it cannot hide a real driver: only `set_up` ever loads it.
"""

import ctypes
import importlib.util
import re
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from ridgepoint.build.toolchain import host_compiler_version, wheel_toolkit
from ridgepoint.errors import UserError

PYCUDA = "pycuda==2026.1"
STUB = Path(sys.prefix) / "share" / "ridgepoint" / "libcuda.so"
CUDA_ERROR_STUB_LIBRARY = 34


def _load_libcuda() -> bool:
    for library in ("libcuda.so.1", str(STUB)):
        with suppress(OSError):
            return bool(ctypes.CDLL(library))
    return False


def is_set_up() -> bool:
    importlib.invalidate_caches()
    return bool(importlib.util.find_spec("pycuda")) and _load_libcuda()


def set_up() -> None:
    """Makes PyCUDA importable. Even its compiler module needs some libcuda to be loaded."""
    if is_set_up():
        return
    try:
        STUB.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(STUB.with_name("set-up.lock")):
            if not is_set_up():
                _install()
    except PermissionError:
        raise UserError(
            f"PyCUDA has to be built into {sys.prefix}, which you cannot write to. "
            "Install ridgepoint in a virtual environment."
        ) from None
    if not is_set_up():
        raise UserError("PyCUDA was built, but cannot be found.")


def driver_functions(headers: Path) -> list[str]:
    declarations = subprocess.check_output(
        ["g++", "-E", "-P", f"-I{headers}", "-include", "cuda.h", headers / "cudaProfiler.h"],
        text=True,
    )
    return sorted(set(re.findall(r"CUresult\s+(cu\w+)\s*\(", declarations)))


def _build_stub(headers: Path) -> None:
    names = driver_functions(headers)
    source = "".join(
        f'extern "C" int {name}() {{ return {CUDA_ERROR_STUB_LIBRARY}; }}\n' for name in names
    )
    command = ["g++", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-x", "c++", "-", "-o"]
    subprocess.run([*command, STUB], input=source, text=True, check=True)


def _pip(*arguments: str | Path) -> None:
    command = [sys.executable, "-m", "pip", *arguments, "--no-deps", "--no-build-isolation"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise UserError(f"{done.stdout[-4000:]}\nPyCUDA could not be built: pip's output is above.")


def require_tools() -> Path:
    """Checks for what building PyCUDA needs, and returns the toolkit to build against."""
    host_compiler_version()
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    if not (has_headers or importlib.util.find_spec("pycuda")):
        raise UserError("Building PyCUDA needs Python's headers: python3-dev on Debian and Ubuntu.")
    if (toolkit := wheel_toolkit()) is None:
        raise UserError("NVIDIA's compiler wheels are missing. Install ridgepoint's dependencies.")
    return toolkit


def _install() -> None:
    toolkit = require_tools()
    _build_stub(toolkit / "include")
    if importlib.util.find_spec("pycuda"):
        return
    print("Building PyCUDA. This happens once, and takes two or three minutes.", file=sys.stderr)
    with tempfile.TemporaryDirectory() as work:
        _pip("download", "--dest", work, PYCUDA)
        with tarfile.open(next(Path(work).glob("*.tar.gz"))) as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)  # From Python 3.11.4.
            archive.extractall(work)
        source = next(path for path in Path(work).iterdir() if path.is_dir())
        settings = {
            "CUDA_ROOT": str(toolkit),
            "CUDADRV_LIB_DIR": [str(STUB.parent)],
            "CUDA_ENABLE_CURAND": False,
            "CXXFLAGS": ["-g0", "-O1"],
        }
        lines = (f"{name} = {value!r}\n" for name, value in settings.items())
        (source / "siteconf.py").write_text("".join(lines))
        _pip("install", source)


if __name__ == "__main__":
    try:
        set_up()
    except UserError as error:
        sys.exit(str(error))
