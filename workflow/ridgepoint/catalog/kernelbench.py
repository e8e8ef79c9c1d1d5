"""Makes an operation of a file in KernelBench's form.

Such a file has a `Model`, `get_inputs` and `get_init_inputs`. Its whole-number constants are the
dimensions, the arguments of `forward` the inputs, and the model's parameters the constants. Any
function or module of a file with `get_inputs` can take the place of `Model`.
"""

import ast
import re
import sys
from collections.abc import Iterable
from functools import cache, cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from ridgepoint.catalog.arrays import TORCH
from ridgepoint.catalog.bound_function import BoundFunction
from ridgepoint.catalog.kernelbench_models import Instance, as_model
from ridgepoint.catalog.mounting import NEIGHBOURS
from ridgepoint.files import users_file
from ridgepoint.spec.buffers import REAL
from ridgepoint.spec.card import Card
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.declarations import Function
from ridgepoint.spec.launch import Binding, ExternalCall, Program
from ridgepoint.spec.mistakes import unknown
from ridgepoint.spec.operand import Array
from ridgepoint.spec.operation import Operation
from ridgepoint.spec.variant import Variant
from ridgepoint.store.keys import source_key

CANDIDATE, COMPILED = "ModelNew", "torch_compile"
NO_DIMENSION = "Problem"  # The dimension of a file that has none, since a shape needs one.
_AXIS = re.compile(r"(\w+_)?(axis|dim)")
_NEEDED = ("Model", "get_inputs", "get_init_inputs")
Resized = tuple[tuple[str, int, int], ...]  # Dimensions, with their own sizes and those asked for.


def _defines(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.ClassDef | ast.FunctionDef):
        return {statement.name}
    nodes = list(ast.walk(statement))
    imported = {(n.asname or n.name).partition(".")[0] for n in nodes if isinstance(n, ast.alias)}
    return imported | {n.id for n in nodes if isinstance(n, ast.Name) and type(n.ctx) is ast.Store}


def _names_in(statements: Iterable[ast.stmt]) -> set[str]:
    nodes = (node for statement in statements for node in ast.walk(statement))
    return {n.id for n in nodes if isinstance(n, ast.Name) and type(n.ctx) is ast.Load}


def _needed_for(names: Iterable[str], statements: list[ast.stmt]) -> list[ast.stmt]:
    """A candidate's statements in the same file may compile an extension."""
    needed = {*names, "*"}
    while True:
        kept = [statement for statement in statements if _defines(statement) & needed]
        if (used := _names_in(kept)) <= needed:
            return kept
        needed |= used


def _constants(statement: ast.stmt) -> dict[str, Any]:
    """What a statement assigns, if it uses no other name."""
    plain = (ast.Constant, ast.BinOp, ast.Tuple, ast.List, ast.operator, ast.Load)
    values: dict[str, Any] = {}
    if isinstance(statement, ast.Assign) and all(
        isinstance(node, plain) for node in ast.walk(statement.value)
    ):
        exec(compile(ast.Module([statement], []), "", "exec"), {}, values)
    return values


def _sizes_in(constant: str, value: Any) -> dict[str, int]:
    """A positive whole number is a dimension, and so is each member of a tuple of them."""
    members = list(value) if isinstance(value, tuple | list) else [value]
    if not all(type(each) is int and 0 < each < 2**31 for each in members):
        return {}
    name = _dimension(constant)
    return {f"{name}_{i}" if members[1:] else name: size for i, size in enumerate(members)}


def _dimension(constant: str) -> str:
    name = constant.lstrip("_")
    return name[:1].upper() + name[1:]


def execute(statements: Iterable[ast.stmt], module: ModuleType, resized: Resized) -> None:
    """Runs a file's statements with other sizes in place of its constants."""
    sizes = {(dimension, default): size for dimension, default, size in resized}
    for statement in statements:
        exec(compile(ast.Module([statement], []), str(module.__file__), "exec"), vars(module))
        for name, value in _constants(statement).items():
            if found := [sizes.get(pair, pair[1]) for pair in _sizes_in(name, value).items()]:
                vars(module)[name] = found[0] if isinstance(value, int) else type(value)(found)


def _with_a_model(module: ModuleType, name: str) -> None:
    given = vars(module)[name]
    vars(module)["Model"] = given if isinstance(given, type) else as_model(given)
    vars(module).setdefault("get_init_inputs", list)


class Problem:
    """`function` names what takes the place of `Model`."""

    def __init__(self, file: Path, statements: list[ast.stmt], function: str = "") -> None:
        self._file, self.function, self._instances = file, function, dict[str, Instance]()
        self._has_candidate = not function and any(CANDIDATE in _defines(s) for s in statements)
        if function or self._has_candidate:
            statements = _needed_for((function or "Model", *_NEEDED[1:]), statements)
        self._statements = statements

    @cached_property
    def _sizes(self) -> dict[str, int]:
        """A tuple may be a stride, and a small `dim` an axis. So these count only where the inputs
        are made from them."""
        used_by_inputs = _names_in(_needed_for(["get_inputs"], self._statements))
        found = [
            pair
            for statement in self._statements
            for name, value in _constants(statement).items()
            if name in used_by_inputs
            or (type(value) is int and not (_AXIS.fullmatch(name) and value < 8))
            for pair in _sizes_in(name, value).items()
        ]
        names = [name for name, _ in found]
        return {name: size for name, size in found if names.count(name) == 1} or {NO_DIMENSION: 1}

    def resized(self, case: Case) -> Resized:
        return tuple((d, n, case.shape[d]) for d, n in self._sizes.items() if n != case.shape[d])

    def at(self, case: Case) -> Instance:
        if str(case) not in self._instances:
            module = ModuleType(f"ridgepoint_problem_{id(self)}_{case}")
            module.__file__, sys.modules[module.__name__] = str(self._file), module
            NEIGHBOURS.switch_to(self._file.parent)
            execute(self._statements, module, self.resized(case))
            if self.function:
                _with_a_model(module, self.function)
            self._instances[str(case)] = Instance(module, case.shape)
        return self._instances[str(case)]

    def operation(self) -> Operation:
        sizes = self._sizes
        candidate = Function(function=f"{self._file.name}:{CANDIDATE}")
        compiled = Variant(
            COMPILED,
            None,
            self._compiled,
            kind="peer",
            package=TORCH,
            version=source_key(users_file(str(self._file))),
            declared=True,
            dispatchable=False,
            on_request=True,
        )
        return Operation(
            dimensions=list(sizes),
            default_sizes=sizes,
            edge_shapes=[tuple(sizes.values())],
            operands=lambda case: self.at(case).operands,
            inputs={REAL: lambda case, rng: self.at(case).inputs(int(rng.integers(2**31)))},
            flops=lambda case: self.at(case).flops,
            roof=lambda case: _roof(self.at(case).operands.values()),
            torch_reference=lambda case, inputs: self.at(case).reference(inputs),
            callables={CANDIDATE: candidate} if self._has_candidate else {},
            variants=(compiled,),
        )

    def _compiled(self, case: Case, params: Params, card: Card) -> Program:
        def bind(binding: Binding) -> BoundFunction:
            return BoundFunction(self._file, self.at(case).compiled(), {}, binding)

        return Program((ExternalCall(bind),))


def _roof(operands: Iterable[Array]) -> str:
    return "fp16" if any(array.dtype in ("fp16", "bf16") for array in operands) else "fp32"


@cache
def problem_in(file: Path, function: str = "") -> Problem | None:
    """None if no function is named, and the file is not in KernelBench's form."""
    statements = ast.parse(file.read_bytes(), file).body
    defined = set[str]().union(*map(_defines, statements))
    if function:
        if function not in defined:
            raise ValueError(unknown("function", function, sorted(defined)))
        if "get_inputs" not in defined:
            raise ValueError(
                f"it should also define get_inputs(), which lists arguments for {function}"
            )
        return Problem(file, statements, function)
    if "OPERATION" in defined or not {"Model", "get_inputs"} & defined:
        return None
    if "Model" not in defined:
        raise ValueError(f"it has no Model, so name its function, as in {file.name}:NAME")
    if missing := [name for name in _NEEDED if name not in defined]:
        raise ValueError(f"it has a Model, so it should also define {' and '.join(missing)}")
    return Problem(file, statements)
