"""Finds and loads operations, and adds the variants that they or a config declare."""

import importlib
import posixpath
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import ModuleType

from ridgepoint.catalog.declared_function import function_variant
from ridgepoint.catalog.declared_kernel import device_reference, kernel_variant
from ridgepoint.catalog.floors import all_variants
from ridgepoint.catalog.kernelbench import problem_in
from ridgepoint.catalog.mounting import mount
from ridgepoint.catalog.torch_reference import with_torch_reference
from ridgepoint.catalog.validation import require_known_variants, require_valid
from ridgepoint.errors import OperationMistake, UserError
from ridgepoint.files import (
    function_named,
    kernels_root,
    locate,
    operation_file,
    shown_path,
    users_file,
)
from ridgepoint.spec.case import Case
from ridgepoint.spec.declarations import Function, Kernel
from ridgepoint.spec.mistakes import at, in_one_line, unknown
from ridgepoint.spec.operation import Operation
from ridgepoint.store.jobs import Check
from ridgepoint.store.keys import key_of

KERNELS_PACKAGE = "ridgepoint_kernels"


mount(KERNELS_PACKAGE, kernels_root())


def _operations_in(root: Path) -> list[str]:
    return [file.parent.name for file in sorted(root.glob("*/operation.py"))]


def shipped_operations() -> list[str]:
    return _operations_in(kernels_root())


def find_operation(given: str) -> str:
    """The name by which jobs know the operation. A folder in `kernels/` is preferred to one in
    the working folder."""
    if given in (ours := shipped_operations()):
        return given
    name = users_file(
        given.removesuffix("operation.py") if Path(given).name == "operation.py" else given
    )
    if (file := locate(operation_file(name))).is_file():
        return name
    if "/" in given or ".py" in name or locate(name).is_dir():
        raise ValueError(f"there is no file {shown_path(file)}")
    raise ValueError(unknown("operation", given, [*ours, *_operations_in(Path())]))


def with_declared(
    operation: Operation,
    kernels: Mapping[str, Kernel],
    callables: Mapping[str, Function],
    case: Case,
    folder: str = ".",
) -> Operation:
    for key, declarations in (("kernels", kernels), ("callables", callables)):
        for name, declared in declarations.items():
            with at(key, name):
                if name in (*all_variants(operation), "floor", ""):
                    raise ValueError(f"the name {name!r} is taken; choose another")
                if isinstance(declared, Kernel):
                    variant = kernel_variant(name, declared, operation, case, folder)
                else:
                    variant = function_variant(name, declared, operation, case, folder)
            operation = operation.with_variants((*operation.variants, variant))
    return operation


def _import(file: Path) -> ModuleType:
    """Imports the file as part of a package, so that it can import its neighbours."""
    if (folder := file.parent).parent == kernels_root() and folder.name.isidentifier():
        return importlib.import_module(f"{KERNELS_PACKAGE}.{folder.name}.{file.stem}")
    mount(package := f"{KERNELS_PACKAGE}_{key_of(str(folder))}", folder)
    return importlib.import_module(f"{package}.{file.stem}")


@cache
def _load(name: str, file: Path) -> Operation:
    folder = posixpath.dirname(operation_file(name))
    try:
        problem = problem_in(file, function_named(name))
        found = problem.operation() if problem else getattr(_import(file), "OPERATION", None)
        if not isinstance(found, Operation):
            raise ValueError("it should set OPERATION = ridgepoint.api.Operation(...)")
        require_valid(operation := found.loaded_from(name, file, has_edges=not problem))
        case = operation.case(*operation.edge_shapes[0])
        if operation.torch_reference:
            operation = with_torch_reference(operation, case)
        operation = with_declared(operation, found.kernels, found.callables, case, folder)
        if isinstance(found.device_reference, Kernel):
            with at("device_reference"):
                on_device = device_reference(found.device_reference, operation, case, folder)
            operation = operation.model_copy(update={"device_reference": on_device})
        require_known_variants(operation)
        return operation
    except UserError:
        raise
    except (Exception, SystemExit) as error:
        raise OperationMistake(in_one_line(error, file)) from error


@cache
def _shipped(name: str) -> Operation:
    return _load(name, locate(operation_file(name)))


def load_operation(name: str) -> Operation:
    """A user's is named relative to the working folder, which can change."""
    return _load(name, locate(operation_file(name))) if name.startswith("./") else _shipped(name)


def operation_of(check: Check) -> Operation:
    """The check's operation, with the kernels and callables that its experiment declares."""
    kernels = {name: Kernel(**keys) for name, keys in check.kernels.items()}
    callables = {name: Function(**keys) for name, keys in check.callables.items()}
    return with_declared(load_operation(check.operation), kernels, callables, check.cases[0])
