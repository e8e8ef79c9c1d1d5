"""Turns a declared Python function into a peer."""

import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ridgepoint.catalog.arrays import TORCH, address_of, on_stream, plain_array, torch_tensor
from ridgepoint.catalog.mounting import Neighbours, mount
from ridgepoint.errors import Unsupported, UserError
from ridgepoint.files import locate, shown_path, users_file
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.declarations import Function
from ridgepoint.spec.expression import require_known, require_met
from ridgepoint.spec.launch import Binding, Foreign, Program
from ridgepoint.spec.mistakes import at, in_one_line, unknown
from ridgepoint.spec.operation import Operation
from ridgepoint.spec.parameters import declared_parameters
from ridgepoint.spec.variant import Variant
from ridgepoint.store.keys import key_of, source_key

_NEIGHBOURS = Neighbours()


@contextmanager
def _their_code(file: Path) -> Iterator[None]:
    _NEIGHBOURS.switch_to(file.parent)
    try:
        yield
    except ModuleNotFoundError as error:
        raise Unsupported(f"needs the module {error.name}, which is not installed") from None
    except (Exception, SystemExit) as error:
        raise UserError(in_one_line(error, file)) from error


@cache
def _load(file: Path, name: str) -> Callable[..., Any]:
    """Imports the function. Only a worker calls this, so planning imports neither the file nor
    its imports."""
    package = f"ridgepoint_callables_{key_of(str(file.parent))}"
    mount(package, file.parent)
    module_name = f"{package}.function_{key_of(file.name)}"
    if module_name not in sys.modules:
        spec = importlib.util.spec_from_file_location(module_name, file)
        assert spec and spec.loader
        sys.modules[module_name] = module = importlib.util.module_from_spec(spec)
        with _their_code(file):
            try:
                spec.loader.exec_module(module)
            except BaseException:
                del sys.modules[module_name]
                raise
    known = {n: value for n, value in vars(sys.modules[module_name]).items() if callable(value)}
    if name not in known:
        raise UserError(f"{shown_path(file)}: {unknown('function', name, known)}")
    function: Callable[..., Any] = known[name]
    return function


def _wanted(function: Callable[..., Any], offered: Mapping[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters.values()
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return dict(offered)
    for parameter in parameters:
        if parameter.name not in offered and parameter.default is parameter.empty:
            raise UserError(f"the function takes an {unknown('argument', parameter.name, offered)}")
    return {p.name: offered[p.name] for p in parameters if p.name in offered}


class _Bound:
    """The function, bound to one copy of the operands. It must return the outputs that it does
    not take as arguments."""

    def __init__(
        self, file: Path, name: str, declared: Function, values: Params, binding: Binding
    ) -> None:
        self._file, self._function, self._binding = file, _load(file, name), binding
        self._uses_torch = declared.arrays == "torch"
        array = torch_tensor if self._uses_torch else plain_array
        offered = {**values, "stream": binding.stream, **binding.buffers}
        self._arguments = {
            key: array(binding, key) if isinstance(value, Buffer) else value
            for key, value in _wanted(self._function, offered).items()
        }
        outputs = (buffer for buffer in binding.buffers.values() if buffer.role is Role.OUTPUT)
        self._returns = [buffer for buffer in outputs if buffer.name not in self._arguments]
        self._latest = SimpleNamespace(results=None)
        if self._returns:
            self()  # This allocates its results. During a capture it may only reuse memory.

    def __call__(self) -> None:
        self._latest.results = None
        with _their_code(self._file), on_stream(self._binding, self._uses_torch):
            self._latest.results = self._function(**self._arguments)

    def share_results_with(self, other: "_Bound") -> None:
        """Makes each call free the other's results first, so that both return the same memory."""
        self._latest = other._latest

    def deliver(self) -> None:
        """Copies the returned arrays to the outputs, where they are checked. This is not timed."""
        returned = self._latest.results
        results = returned if isinstance(returned, tuple | list) else [returned]
        if self._returns and (len(results) != len(self._returns) or returned is None):
            names = ", ".join(buffer.name for buffer in self._returns)
            raise UserError(f"the function must return {names}, or take it as an argument")
        for buffer, result in zip(self._returns, results, strict=False):
            source = address_of(result, buffer, self._binding.on_card)
            self._binding.copy(self._binding.addresses[buffer.name], source, buffer.nbytes)


def _program(
    file: Path, name: str, declared: Function, case: Case, params: Params, card: Card
) -> Program:
    values = {**case.shape, **case.options, **params}
    require_met(declared.requires, values)
    step = Foreign(partial(_Bound, file, name, declared, values))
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
    return Variant(
        name,
        None,
        partial(_program, file, function, declared),
        parameters,
        (declared.parameters,),
        "peer",
        package=TORCH if declared.arrays == "torch" else None,
        condition=declared.where or "",
        on_cpu=declared.on_cpu,
        version=source_key(users_file(path, folder), *further),
        declared=True,
        dispatchable=False,
    )
