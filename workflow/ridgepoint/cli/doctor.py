"""`ridgepoint doctor`: looks for the tools and the GPUs, and changes nothing."""

import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import typer

from ridgepoint.build import pycuda_setup, toolchain
from ridgepoint.catalog.loading import load_operation, shipped_operations
from ridgepoint.device import probe
from ridgepoint.errors import UserError
from ridgepoint.files import project_root
from ridgepoint.spec.variant import Package

SLURM = Package("snakemake-executor-plugin-slurm", "pip install snakemake-executor-plugin-slurm")


@dataclass(frozen=True)
class Finding:
    """`state` is ok, absent (and optional) or MISSING."""

    state: str
    name: str
    text: str


def _pycuda() -> str:
    if pycuda_setup.is_set_up():
        return "built"
    pycuda_setup.require_tools()
    return "the first run builds it, which takes a few minutes and downloads its source"


def _gpus() -> str:
    found = probe.find_devices("auto")
    if found[0].card.is_cpu:
        raise UserError("None was found. Kernels are compiled and checked, and nothing is timed.")
    cards = (
        f"{f.index}: {f.card.name} ({f.card.arch})" + (", in use" if f.busy else "") for f in found
    )
    return f"{'; '.join(cards)}; driver {found[0].card.driver}"


def _package(package: Package) -> str:
    if not package.version:
        raise UserError(package.install)
    return package.version


def _slurm() -> str:
    if not (sbatch := shutil.which("sbatch")):
        raise UserError("sbatch is not on PATH.")
    return f"{sbatch}, plugin {_package(SLURM)}"


def findings() -> Iterator[Finding]:
    needed: dict[str, Callable[[], object]] = {
        "Python": lambda: f"{sys.version.split()[0]} in {sys.prefix}",
        "kernels": lambda: f"{', '.join(shipped_operations())} in {project_root()}",
        "g++": toolchain.host_compiler_version,
        "nvcc": lambda: "{1} at {0}".format(*toolchain.nvcc()),
        "nvdisasm": toolchain.nvdisasm,
        "cuBLAS": probe.cublas_version,
        "PyCUDA": _pycuda,
    }
    variants = (v for name in shipped_operations() for v in load_operation(name).variants)
    optional: dict[str, Callable[[], object]] = {
        "GPU": _gpus,
        **{v.package.name: partial(_package, v.package) for v in variants if v.package},
        **{tool: partial(toolchain.optional_tool, tool) for tool in ("ncu", "compute-sanitizer")},
        "SLURM": _slurm,
    }
    for name, look in (needed | optional).items():
        try:
            yield Finding("ok", name, str(look()))
        except UserError as error:
            yield Finding("MISSING" if name in needed else "absent", name, str(error))


def doctor() -> None:
    """Say what was found, and what is missing."""
    for finding in (found := list(findings())):
        print(f"{finding.state:8}{finding.name:19}{finding.text}")
    raise typer.Exit(any(finding.state == "MISSING" for finding in found))
