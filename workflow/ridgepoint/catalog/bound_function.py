"""Calls a user's Python function on one copy of the operands."""

import inspect
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ridgepoint.catalog import triton_interpreter
from ridgepoint.catalog.arrays import address_of, on_stream, plain_array, torch_tensor
from ridgepoint.catalog.mounting import NEIGHBOURS
from ridgepoint.catalog.tampering import untampered
from ridgepoint.errors import CannotBeCalled, Unsupported, UserError
from ridgepoint.files import package_folders
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.case import Params
from ridgepoint.spec.launch import Binding
from ridgepoint.spec.mistakes import in_one_line, unknown


def _package_being_imported(error: BaseException) -> str:
    """The installed package whose import raised this error, if any. That is no fault of a
    candidate's."""
    folders = package_folders()
    for frame, _ in traceback.walk_tb(error.__traceback__):
        code = frame.f_code
        is_installed = any(map(Path(code.co_filename).is_relative_to, folders))
        if code.co_name == "<module>" and is_installed:
            return str(frame.f_globals.get("__name__", "")).partition(".")[0]
    return ""


@contextmanager
def their_code(file: Path) -> Iterator[None]:
    NEIGHBOURS.switch_to(file.parent)
    with untampered():
        try:
            yield
        except ModuleNotFoundError as error:
            raise Unsupported(f"needs the module {error.name}, which is not installed") from None
        except Unsupported:
            raise
        except (Exception, SystemExit) as error:
            if package := _package_being_imported(error):
                said = in_one_line(error, file)
                raise Unsupported(
                    f"needs the module {package}, which fails to load: {said}"
                ) from None
            if triton_interpreter.is_at_fault(error, file):
                said = in_one_line(error, file)
                raise Unsupported(f"Triton's interpreter cannot run it: {said}") from None
            raise UserError(in_one_line(error, file)) from error


def _wanted(function: Callable[..., Any], offered: Mapping[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters.values()
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return dict(offered)
    for parameter in parameters:
        if parameter.name not in offered and parameter.default is parameter.empty:
            raise CannotBeCalled(
                f"the function takes an {unknown('argument', parameter.name, offered)}"
            )
    return {p.name: offered[p.name] for p in parameters if p.name in offered}


def _by_position(
    function: Callable[..., Any], offered: Mapping[str, Any], operands: Iterable[Buffer]
) -> dict[str, str]:
    """The operand for each argument whose name says nothing. There are none unless the arguments
    then stand for all operands, or for all but the outputs, in their order."""
    parameters = inspect.signature(function).parameters.values()
    plain = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    unnamed = [p.name for p in plain if p.name not in offered and p.default is p.empty]
    numbers = {name.lower() for name, value in offered.items() if not isinstance(value, Buffer)}
    if not unnamed or numbers & {name.lower() for name in unnamed}:
        return {}
    roles = {operand.name: operand.role for operand in operands}
    given = [p.name for p in plain if p.name in unnamed or p.name in roles]
    for names in ([name for name in roles if roles[name] is not Role.OUTPUT], list(roles)):
        pairs = dict(zip(given, names, strict=False))
        if len(names) == len(given) and all(a in (*unnamed, b) for a, b in pairs.items()):
            return {name: pairs[name] for name in unnamed}
    return {}


class BoundFunction:
    """The function, bound to one copy of the operands. It must return the outputs that it does
    not take as arguments. `prepare` sees only the constants, and gives it further arguments."""

    def __init__(
        self,
        file: Path,
        function: Callable[..., Any],
        values: Params,
        binding: Binding,
        uses_torch: bool = True,
        prepare: Callable[..., Any] | None = None,
    ) -> None:
        self._file, self._function, self._binding = file, function, binding
        self._uses_torch = uses_torch
        offered = {**values, "stream": binding.stream}
        prepared = self._prepared(prepare, offered) if prepare else {}
        offered |= {**binding.buffers, **prepared}
        renamed = _by_position(function, offered, binding.buffers.values())
        offered |= {name: offered[operand] for name, operand in renamed.items()}
        self._arguments = self._arguments_of(function, offered)
        taken = {*self._arguments, *renamed.values()}
        outputs = (buffer for buffer in binding.buffers.values() if buffer.role is Role.OUTPUT)
        self._returns = [buffer for buffer in outputs if buffer.name not in taken]
        self._latest = SimpleNamespace(results=None)
        if self._returns:
            self()  # This allocates its results. During a capture it may only reuse memory.

    def _arguments_of(self, function: Callable[..., Any], offered: Params) -> dict[str, Any]:
        array = torch_tensor if self._uses_torch else plain_array
        return {
            key: array(self._binding, value.name) if isinstance(value, Buffer) else value
            for key, value in _wanted(function, offered).items()
        }

    def _prepared(self, prepare: Callable[..., Any], values: Params) -> Params:
        """Candidates that give `prepare` the same arguments share its results."""
        binding = self._binding
        constants = {n: b for n, b in binding.buffers.items() if b.role is Role.CONSTANT}
        offered = {**values, **constants}
        key = (prepare, *_wanted(prepare, offered).items(), *map(binding.addresses.get, constants))
        if key not in binding.kept:
            arguments = self._arguments_of(prepare, offered)
            with their_code(self._file), on_stream(binding, self._uses_torch):
                binding.in_order(lambda: binding.kept.update({key: prepare(**arguments)}))
        if not isinstance(prepared := binding.kept[key], Mapping):
            raise UserError("`prepare` must return a dict of the function's further arguments")
        return prepared

    def __call__(self) -> None:
        self._latest.results = None
        self._binding.in_order(self._run)

    def _run(self) -> None:
        with their_code(self._file), on_stream(self._binding, self._uses_torch):
            self._latest.results = self._function(**self._arguments)

    @property
    def private_tensors(self) -> list[str]:
        """What a model holds beside the operands that it is given."""
        return list(getattr(self._function, "private_tensors", list)())

    def share_results_with(self, other: "BoundFunction") -> None:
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


def taking(names: Iterable[str], function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a function of `**keywords` ask for just these."""
    parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return function
