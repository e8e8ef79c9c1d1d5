"""Turns a declared Python function into a variant."""

import ast
import importlib.util
import os
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from ridgepoint.catalog import extensions, kernelbench, triton_interpreter
from ridgepoint.catalog.arrays import TORCH
from ridgepoint.catalog.bound_function import BoundFunction, their_code
from ridgepoint.catalog.mounting import mount
from ridgepoint.errors import CannotBeCalled, Unsupported, UserError
from ridgepoint.files import function_named, locate, shown_path, users_file
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.declarations import Function
from ridgepoint.spec.expression import require_known, require_met
from ridgepoint.spec.launch import Binding, ExternalCall, Program
from ridgepoint.spec.mistakes import at, unknown
from ridgepoint.spec.operation import Operation
from ridgepoint.spec.parameters import declared_parameters
from ridgepoint.spec.variant import Variant
from ridgepoint.store.keys import key_of, source_key


def names_cuda(file: Path) -> bool:
    """Such code may need a card. Triton alone does not, since it has an interpreter."""
    return b"cuda" in file.read_bytes().lower()


@cache
def _load(file: Path, name: str, resized: kernelbench.Resized = ()) -> Callable[..., Any]:
    """Imports the function. Only a worker calls this, so planning imports neither the file nor
    its imports."""
    package = f"ridgepoint_callables_{key_of(str(file.parent))}"
    mount(package, file.parent)
    module_name = f"{package}.function_{key_of(file.name, resized)}"
    if module_name not in sys.modules:
        spec = importlib.util.spec_from_file_location(module_name, file)
        assert spec and spec.loader
        sys.modules[module_name] = module = importlib.util.module_from_spec(spec)
        with their_code(file):
            try:
                if resized:
                    kernelbench.execute(ast.parse(file.read_bytes(), file).body, module, resized)
                else:
                    spec.loader.exec_module(module)
            except BaseException:
                del sys.modules[module_name]
                raise
    known = {n: value for n, value in vars(sys.modules[module_name]).items() if callable(value)}
    if name not in known:
        raise CannotBeCalled(f"{shown_path(file)}: {unknown('function', name, known)}")
    function: Callable[..., Any] = known[name]
    return function


def _has_a_cuda_extension(file: Path) -> bool:
    return b"load_inline" in (text := file.read_bytes()) and b"__global__" in text


@cache
def _without_a_gpu(file: Path, name: str, nvcc: str, arch: str) -> Exception:
    """What becomes of a function whose extension can only be compiled. Any error but the compiler's
    may come from the lack of a GPU."""
    with extensions.only_compiled(nvcc, arch) as compiled:
        try:
            _load(file, name)
        except UserError as error:
            if isinstance(error.__cause__, extensions.DoesNotCompile):
                return UserError(f"its extension does not compile: {error.__cause__}")
    reason = "a function needs a GPU"
    return Unsupported(f"{reason}; its extension compiles" if compiled else reason)


def _program(
    file: Path,
    name: str,
    declared: Function,
    operation: Operation,
    case: Case,
    params: Params,
    card: Card,
) -> Program:
    values = {**case.shape, **case.options, **params}
    require_met(declared.requires, values)
    has_extension = _has_a_cuda_extension(file)

    def bind(binding: Binding) -> BoundFunction:
        if has_extension and not binding.on_card:
            raise _without_a_gpu(file, name, binding.nvcc, card.arch)
        if has_extension:
            extensions.build_for_the_threads_stream()
        problem = kernelbench.problem_in(operation.file, function_named(operation.location))
        resized = problem.resized(case) if problem else ()
        function = _load(file, name, resized)
        if not binding.on_card:
            triton_interpreter.prepare_for(file, binding.buffers.values())
        if isinstance(function, type) and problem:
            with their_code(file):
                function = problem.at(case).candidate(function)
        elif problem and problem.function and not (declared.prepare or params):
            function = problem.at(case).called_like_the_problem(function)
        prepare = _load(file, declared.prepare, resized) if declared.prepare else None
        return BoundFunction(file, function, values, binding, declared.arrays == "torch", prepare)

    step = ExternalCall(bind, prepares=bool(declared.prepare), default_stream=has_extension)
    return Program((step,), accuracy=declared.accuracy, tolerance=declared.tolerance)


def _files_named(pattern: str, folder: str) -> list[str]:
    """The files that a path, a folder or a glob pattern stands for."""
    root, given = locate(users_file(".", folder)), locate(users_file(pattern, folder))
    matches = [given, *root.glob(os.path.relpath(given, root))] if given != root else [root]
    files = [file for path in matches for file in (path, *path.rglob("*")) if file.is_file()]
    if not files:
        raise ValueError(f"no file matches {pattern!r} in {root}")
    return [users_file(str(file)) for file in files if file.parent.name != "__pycache__"]


def function_variant(
    name: str, declared: Function, operation: Operation, case: Case, folder: str
) -> Variant:
    path, _, function = declared.function.rpartition(":")
    with at("function"):
        if not path.endswith(".py") or not function.isidentifier():
            raise ValueError(f"found {declared.function!r}, which should be like peers.py:rmsnorm")
        if not (file := locate(users_file(path, folder))).is_file():
            raise ValueError(f"there is no file {shown_path(file)}")
    with at("depends_on"):
        further = [name for given in declared.depends_on for name in _files_named(given, folder)]
    with at("parameters"):
        parameters = declared_parameters(declared.parameters)
        taken = [*case.shape, *case.options, "stream", *(o.name for o in operation.buffers(case))]
        if twice := [name for name in parameters if name in taken]:
            raise ValueError(f"{twice[0]!r} names two things; rename the parameter")
    for key in ("where", "requires"):
        with at(key):
            require_known(getattr(declared, key) or "1", [*case.shape, *case.options, *parameters])
    is_model = function == kernelbench.CANDIDATE
    return Variant(
        name,
        None,
        partial(_program, file, function, declared, operation),
        parameters,
        (declared.parameters,),
        declared.kind or ("own" if is_model else "peer"),
        package=TORCH if declared.arrays == "torch" else None,
        requires=declared.requires or "",
        condition=declared.where or "",
        on_cpu=declared.on_cpu
        or _has_a_cuda_extension(file)
        or (is_model and not names_cuda(file)),
        version=source_key(users_file(path, folder), *further),
        declared=True,
        dispatchable=False,
    )
