"""Makes an operation of a file in KernelBench's form.

Such a file has a `Model`, `get_inputs` and `get_init_inputs`. Its whole-number constants are the
dimensions, the arguments of `forward` the inputs, and the model's parameters the constants.
"""

import ast
import sys
from collections.abc import Iterable
from functools import cache, cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from ridgepoint.catalog.kernelbench_models import Instance
from ridgepoint.spec.buffers import REAL
from ridgepoint.spec.case import Case
from ridgepoint.spec.declarations import Function
from ridgepoint.spec.operand import Array
from ridgepoint.spec.operation import Operation

CANDIDATE = "ModelNew"
_NEEDED = ("Model", "get_inputs", "get_init_inputs")
Resized = tuple[tuple[str, int, int], ...]  # Dimensions, with their own sizes and those asked for.


def _defines(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.ClassDef | ast.FunctionDef):
        return {statement.name}
    nodes = list(ast.walk(statement))
    imported = {(n.asname or n.name).partition(".")[0] for n in nodes if isinstance(n, ast.alias)}
    return imported | {n.id for n in nodes if isinstance(n, ast.Name) and type(n.ctx) is ast.Store}


def _without_the_candidate(statements: list[ast.stmt]) -> list[ast.stmt]:
    """Only what the problem needs, since a ModelNew's statements may compile an extension."""
    needed = {*_NEEDED, "*"}
    while True:
        kept = [statement for statement in statements if _defines(statement) & needed]
        used = {n.id for statement in kept for n in ast.walk(statement) if isinstance(n, ast.Name)}
        if used <= needed:
            return kept
        needed |= used


def _constants(statement: ast.stmt) -> dict[str, int]:
    """The positive whole numbers that a statement assigns, if it uses no other name."""
    plain = (ast.Constant, ast.BinOp, ast.Tuple, ast.operator, ast.Load)
    if not isinstance(statement, ast.Assign):
        return {}
    values: dict[str, Any] = {}
    if all(isinstance(node, plain) for node in ast.walk(statement.value)):
        exec(compile(ast.Module([statement], []), "", "exec"), {}, values)
    return {name: v for name, v in values.items() if type(v) is int and 0 < v < 2**31}


def _dimension(constant: str) -> str:
    name = constant.lstrip("_")
    return name[:1].upper() + name[1:]


def execute(statements: Iterable[ast.stmt], module: ModuleType, resized: Resized) -> None:
    """Runs a file's statements with other sizes in place of its constants."""
    sizes = {(dimension, default): size for dimension, default, size in resized}
    for statement in statements:
        exec(compile(ast.Module([statement], []), str(module.__file__), "exec"), vars(module))
        for name, value in _constants(statement).items():
            vars(module)[name] = sizes.get((_dimension(name), value), value)


class Problem:
    def __init__(self, file: Path, statements: list[ast.stmt]) -> None:
        self._file, self._instances = file, dict[str, Instance]()
        self._has_candidate = any(CANDIDATE in _defines(statement) for statement in statements)
        self._statements = _without_the_candidate(statements) if self._has_candidate else statements

    @cached_property
    def _sizes(self) -> dict[str, int]:
        constants = [
            pair for statement in self._statements for pair in _constants(statement).items()
        ]
        names = [_dimension(name) for name, _ in constants]
        sizes = {d: n for d, (_, n) in zip(names, constants, strict=True) if names.count(d) == 1}
        return sizes or {"Problem": 1}

    def resized(self, case: Case) -> Resized:
        return tuple((d, n, case.shape[d]) for d, n in self._sizes.items() if n != case.shape[d])

    def at(self, case: Case) -> Instance:
        if str(case) not in self._instances:
            module = ModuleType(f"ridgepoint_problem_{id(self)}_{case}")
            module.__file__, sys.modules[module.__name__] = str(self._file), module
            execute(self._statements, module, self.resized(case))
            self._instances[str(case)] = Instance(module, case.shape)
        return self._instances[str(case)]

    def operation(self) -> Operation:
        sizes = self._sizes
        candidate = Function(function=f"{self._file.name}:{CANDIDATE}")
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
        )


def _roof(operands: Iterable[Array]) -> str:
    return "fp16" if any(array.dtype in ("fp16", "bf16") for array in operands) else "fp32"


@cache
def problem_in(file: Path) -> Problem | None:
    """None if the file is not in KernelBench's form."""
    statements = ast.parse(file.read_bytes(), file).body
    defined = set[str]().union(*map(_defines, statements))
    if "OPERATION" in defined or "Model" not in defined:
        return None
    if missing := [name for name in _NEEDED if name not in defined]:
        raise ValueError(f"it has a Model, so it should also define {' and '.join(missing)}")
    return Problem(file, statements)
