"""Finds the mistakes in a kernel's declaration that show without compiling it."""

import re
from collections.abc import Iterable, Mapping, Sequence

from ridgepoint.spec.arguments import LauncherArgument
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.case import Case
from ridgepoint.spec.declarations import Kernel, KernelLaunch
from ridgepoint.spec.expression import names_in, require_known
from ridgepoint.spec.mistakes import ConfigMistake, at, unknown
from ridgepoint.spec.operation import Operation

_CXX_NAME = re.compile(r"([A-Za-z_][\w:]*(<[\w:<>,*+/()& -]*>)?)?", re.ASCII)


def _require_cxx_name(key: str, name: str) -> None:
    if not _CXX_NAME.fullmatch(name):
        raise ConfigMistake((key,), f"found {name!r}, which should be a name like gemm<tile>")


def _refuse_other_keys(launch: KernelLaunch, allowed: set[str], message: str) -> None:
    for key in sorted(KernelLaunch.model_fields.keys() & launch.model_fields_set - allowed):
        raise ConfigMistake((key,), message)


def require_valid_launch(launch: KernelLaunch, known: Sequence[str]) -> None:
    if launch.launcher:
        _require_cxx_name("launcher", launch.launcher)
        _refuse_other_keys(launch, {"launcher", "arguments"}, "is the launcher's own business")
        known = [*known, *(each.value for each in LauncherArgument)]
    with at("arguments"):
        require_known(launch.arguments or "0", known)
    if launch.launcher:
        return
    for key in ("grid", "block", "shared_bytes", "cluster"):
        with at(key):
            if (text := getattr(launch, key)) is None:
                raise ValueError("is missing; give grid and block, `launcher` or `like`")
            require_known(text, known)
    _require_cxx_name("kernel", launch.kernel)


def _require_valid_preparation(kernel: Kernel, operands: Mapping[str, Buffer]) -> None:
    """Untimed work may see only the constants, or it could compute the result."""
    made = {name for name, workspace in kernel.workspace.items() if workspace.role == "constant"}
    if made and not kernel.prepare:
        raise ConfigMistake(("workspace", min(made)), "is constant, so `prepare` must fill it")
    variable = {name for name, operand in operands.items() if operand.role is not Role.CONSTANT}
    for index, launch in enumerate(kernel.prepare):
        with at("prepare", index, "arguments"):
            if launch.arguments is None:
                raise ValueError("is missing")
            for name in sorted(names_in(launch.arguments) & variable):
                raise ValueError(f"{name} has not the role constant, so work on it must be timed")
    readable = [name for name, operand in operands.items() if operand.read_only]
    for symbol, name in kernel.constant_memory.items():
        with at("constant_memory", symbol):
            if not (symbol.isidentifier() and symbol.isascii()):
                raise ValueError("should be the name of a variable that is in no namespace")
            if name not in readable:
                raise ValueError(unknown("input or constant", name, readable))
            if kernel.launcher:
                raise ValueError("a launcher fills it itself, with cudaMemcpyToSymbolAsync")


def require_valid_kernel(
    kernel: Kernel, operation: Operation, case: Case, tunables: Iterable[str]
) -> None:
    numbers = [*case.shape, *case.options, *tunables, "multiprocessors"]
    operands = {operand.name: operand for operand in operation.buffers(case)}
    known = [*numbers, *operands, *kernel.workspace]
    if twice := [name for name in known if known.count(name) > 1]:
        raise ValueError(f"{twice[0]!r} names two things; rename the parameter or workspace")
    if kernel.like is None:
        require_valid_launch(kernel, known)
    else:
        _require_cxx_name("kernel", kernel.kernel)
        _refuse_other_keys(
            kernel, {"kernel"}, f"comes from {kernel.like}, so leave out this or `like`"
        )
    for key in ("then", "prepare"):
        for index, launch in enumerate(getattr(kernel, key)):
            with at(key, index):
                require_valid_launch(launch, known)
    _require_valid_preparation(kernel, operands)
    with at("requires"):
        require_known(kernel.requires or "1", numbers)
    for name, workspace in kernel.workspace.items():
        with at("workspace", name, "shape"):
            require_known(workspace.shape, numbers)
    writable = [name for name, operand in operands.items() if operand.role is Role.OUTPUT]
    writable += [name for name, each in kernel.workspace.items() if each.role != "constant"]
    for name in kernel.zero:
        if name not in writable:
            raise ConfigMistake(("zero",), unknown("output or workspace", name, writable))
