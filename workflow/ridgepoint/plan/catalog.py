"""Finds and loads operations, ours and the user's, and adds the variants that a user declares."""

import importlib
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import ModuleType

from ridgepoint.errors import UserError
from ridgepoint.files import kernels_root, locate, shown_path, users_file
from ridgepoint.plan import own_operation
from ridgepoint.plan.declared import Function, Kernel
from ridgepoint.plan.floor import all_variants
from ridgepoint.plan.jobs import Check
from ridgepoint.plan.keys import key_of
from ridgepoint.plan.mistakes import at, in_one_line, unknown
from ridgepoint.plan.operation import Case, Operation
from ridgepoint.plan.own_function import function_variant
from ridgepoint.plan.own_kernel import kernel_variant

KERNELS_PACKAGE = "ridgepoint_kernels"


def _operations_in(root: Path) -> list[str]:
    return [file.parent.name for file in sorted(root.glob("*/operation.py"))]


def shipped_operations() -> list[str]:
    return _operations_in(kernels_root())


def find_operation(given: str) -> str:
    """Its name in jobs. A folder in `kernels/` goes before one in the working folder."""
    if given in (ours := shipped_operations()):
        return given
    if (locate(name := users_file(given)) / "operation.py").is_file():
        return name
    if "/" in given or locate(name).is_dir():
        raise ValueError(f"there is no file {shown_path(locate(name) / 'operation.py')}")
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
            operation = replace(operation, variants=(*operation.variants, variant))
    return operation


def _import(folder: Path) -> ModuleType:
    """As part of a package, so that it can import its neighbours."""
    if folder.parent == kernels_root() and folder.name.isidentifier():
        package, root, module = KERNELS_PACKAGE, folder.parent, f"{folder.name}.operation"
    else:
        package, root, module = f"{KERNELS_PACKAGE}_{key_of(str(folder))}", folder, "operation"
    sys.modules.setdefault(package, ModuleType(package)).__path__ = [str(root)]
    return importlib.import_module(f"{package}.{module}")


@cache
def _load(name: str, folder: Path) -> Operation:
    file = folder / "operation.py"
    try:
        found = getattr(_import(folder), "OPERATION", None)
        if isinstance(found, Operation):
            return found
        if not isinstance(found, own_operation.Operation):
            raise ValueError("it should set OPERATION = ridgepoint.api.Operation(...)")
        operation = own_operation.as_operation(found, file)
        case = operation.case(*operation.edge_shapes[0])
        return with_declared(operation, found.kernels, found.callables, case, name)
    except (Exception, SystemExit) as error:
        raise UserError(in_one_line(error, file)) from error


def load_operation(name: str) -> Operation:
    return _load(name, locate(name))


def operation_of(check: Check) -> Operation:
    """With the kernels and callables of the check's experiment."""
    kernels = {name: Kernel(**keys) for name, keys in check.kernels.items()}
    callables = {name: Function(**keys) for name, keys in check.callables.items()}
    return with_declared(load_operation(check.operation), kernels, callables, check.cases[0])
