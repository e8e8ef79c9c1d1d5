"""Finds nvcc, its headers, the disassembler and g++."""

import os
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from ridgepoint.errors import UserError

OLDEST_CUDA = 13


def wheel_toolkit() -> Path | None:
    """The folder that NVIDIA's compiler wheels share."""
    folders = (Path(entry) / "nvidia" / "cu13" for entry in sys.path)
    return next((folder for folder in folders if (folder / "bin" / "nvcc").exists()), None)


def _places(tool: str) -> list[Path]:
    """Every copy of a CUDA tool: in CUDA_HOME, on PATH, then in the wheels."""
    home, wheels = os.environ.get("CUDA_HOME"), wheel_toolkit()
    paths = [home and Path(home, "bin", tool), shutil.which(tool), wheels and wheels / "bin" / tool]
    return [Path(path) for path in paths if path and Path(path).exists()]


@cache
def nvcc() -> tuple[Path, str]:
    """The first nvcc that is new enough, and its version."""
    for path in _places("nvcc"):
        said = subprocess.run([path, "--version"], capture_output=True, text=True).stdout
        found = re.search(r"V((\d+)\.[\d.]+)", said)
        if found and int(found[2]) >= OLDEST_CUDA:
            return path, found[1]
    raise UserError(
        f"No nvcc {OLDEST_CUDA}.0 or newer was found. Install ridgepoint's dependencies."
    )


def nvdisasm() -> Path:
    """The disassembler. The wheel's is preferred, since it is pinned to a version that reads
    every supported nvcc's output."""
    if places := _places("nvdisasm"):
        return places[-1]
    raise UserError("nvdisasm was not found. Install ridgepoint's dependencies.")


def optional_tool(name: str) -> Path:
    if places := _places(name):
        return places[0]
    raise UserError(f"{name} is not on PATH or in CUDA_HOME. It comes with the CUDA toolkit.")


@cache
def cuda_headers() -> Path:
    """The toolkit's include folder. nvcc is asked for it, since it may be a wrapper script far
    from its toolkit."""
    command = [str(nvcc()[0]), "--dryrun", "-E", "-x", "cu", os.devnull]
    said = subprocess.run(command, capture_output=True, text=True).stderr
    if found := re.search(r'INCLUDES="-I([^"]+)"', said):
        return Path(found[1]).resolve()
    raise UserError(f"{nvcc()[0]} does not say where its headers are. Set CUDA_HOME to a toolkit.")


def versions() -> dict[str, str]:
    return {"nvcc": nvcc()[1], "g++": host_compiler_version()}


@cache
def host_compiler_version() -> str:
    if not shutil.which("g++"):
        raise UserError("g++ was not found on PATH. nvcc and the CPU executor both need it.")
    return subprocess.check_output(["g++", "-dumpfullversion"], text=True).strip()
