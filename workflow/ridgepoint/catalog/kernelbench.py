"""Makes an operation of a file in KernelBench's form.

Such a file has a `Model`, `get_inputs` and `get_init_inputs`. Its whole-number constants are the
dimensions, the arguments of `forward` the inputs, and the model's parameters the constants.
"""

import ast
import copy
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import cache, cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from ridgepoint.catalog.bound_function import taking
from ridgepoint.spec.buffers import REAL, TYPE_NAMES
from ridgepoint.spec.case import Case
from ridgepoint.spec.declarations import Function
from ridgepoint.spec.operand import Array
from ridgepoint.spec.operation import Operation

CANDIDATE = "ModelNew"
_NEEDED = ("Model", "get_inputs", "get_init_inputs")
_RESERVED = ("case", "inputs", "rows", "rng", "stream", "multiprocessors")
_OUR_TYPES = {f"torch.{name}": dtype for dtype, name in TYPE_NAMES.items()}
Tensors = Mapping[str, Any]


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


def _unique(names: Iterable[str], taken: list[str]) -> list[str]:
    """Adds the names to `taken`, each with underscores after it until it is new."""
    first = len(taken)
    for name in names:
        name = name.replace(".", "_")
        name = name if name.isidentifier() else f"layer_{name}"
        while name in taken:
            name += "_"
        taken.append(name)
    return taken[first:]


class Instance:
    """The problem at one shape."""

    def __init__(self, module: ModuleType, dimensions: Iterable[str]) -> None:
        import torch

        self._module, self._placed = module, dict[tuple[Any, ...], Any]()
        try:
            with torch.device("meta"):  # Shapes and FLOPs then take no memory and no time.
                self._trace(dimensions)
        except (NotImplementedError, RuntimeError):  # Some shape depends on the values.
            self._trace(dimensions)

    def _trace(self, dimensions: Iterable[str]) -> None:
        import torch
        from torch.utils.flop_counter import FlopCounterMode

        model, self._arguments = self._built(self._module.Model), list(self._module.get_inputs())
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            returned = model(*self._arguments)
        self.flops: int = counter.get_total_flops()
        outputs = list(returned) if isinstance(returned, tuple | list) else [returned]
        parameters, taken = dict(model.named_parameters()), [*_RESERVED, *dimensions]
        places = [i for i, argument in enumerate(self._arguments) if torch.is_tensor(argument)]
        names = [*inspect.signature(model.forward).parameters, *["x"] * len(self._arguments)]
        self._places = dict(zip(_unique((names[i] for i in places), taken), places, strict=True))
        self._keys = dict(zip(_unique(parameters, taken), parameters, strict=True))
        self._shapes = {name: parameters[key].shape for name, key in self._keys.items()}
        of_roles = {
            "input": {name: self._arguments[place] for name, place in self._places.items()},
            "constant": {name: parameters[key] for name, key in self._keys.items()},
            "output": dict(zip(_unique(["output"] * len(outputs), taken), outputs, strict=True)),
        }
        self.operands = {
            name: _array(name, tensor, role)
            for role, tensors in of_roles.items()
            for name, tensor in tensors.items()
        }

    def _built(self, model_class: Callable[..., Any]) -> Any:
        """Every model starts from one seed, as in KernelBench. Dropout is off, being random."""
        import torch

        torch.manual_seed(0)
        model = model_class(*self._module.get_init_inputs())
        for layer in model.modules():
            if "Dropout" in type(layer).__name__:
                layer.eval()
        return model

    @cached_property
    def _model(self) -> Any:
        return self._built(self._module.Model)

    def inputs(self, seed: int) -> Tensors:
        import torch

        weights = {name: self._model.get_parameter(key) for name, key in self._keys.items()}
        torch.manual_seed(seed)
        arguments = self._module.get_inputs()
        return {name: arguments[place] for name, place in self._places.items()} | weights

    def _forward(self, model: Any, keys: Mapping[str, str], tensors: Tensors) -> list[Any]:
        """Runs a model with these operands in place of its own parameters."""
        import torch

        device, is_wide = (
            next(iter(tensors.values())).device,
            torch.get_default_dtype().itemsize == 8,
        )
        if (key := (model, device, is_wide)) not in self._placed:
            placed = copy.deepcopy(model) if model is self._model else model
            self._placed[key] = (placed.double() if is_wide else placed).to(device)
        arguments = list(self._arguments)
        for name, place in self._places.items():
            arguments[place] = tensors[name] if arguments[place].dim() else tensors[name][0]
        weights = {key: tensors[name].view(self._shapes[name]) for name, key in keys.items()}
        with torch.no_grad():
            returned = torch.func.functional_call(self._placed[key], weights, tuple(arguments))
        return list(returned) if isinstance(returned, tuple | list) else [returned]

    def reference(self, tensors: Tensors) -> list[Any]:
        return self._forward(self._model, self._keys, tensors)

    @cache  # noqa: B019
    def candidate(self, model_class: Callable[..., Any]) -> Callable[..., Any]:
        """A ModelNew as a function. It gets the operands for those of its parameters that have the
        names of Model's, or else their order, and their shapes. It keeps any others."""
        model = self._built(model_class)
        theirs = dict(model.named_parameters())
        in_order = dict(zip(self._keys, theirs, strict=False))
        keys = {n: key if key in theirs else in_order.get(n, "") for n, key in self._keys.items()}
        keys = {n: key for n, key in keys.items() if key and theirs[key].shape == self._shapes[n]}

        def run(**tensors: Any) -> list[Any]:
            return [result.contiguous() for result in self._forward(model, keys, tensors)]

        return taking((*self._places, *self._keys), run)


def _array(name: str, tensor: Any, role: Any) -> Array:
    if (dtype := _OUR_TYPES.get(str(getattr(tensor, "dtype", None)))) is None:
        raise ValueError(f"{name} should be a tensor of one of {', '.join(TYPE_NAMES.values())}")
    return Array(shape=str(tuple(tensor.shape)), dtype=dtype, role=role)


class Problem:
    def __init__(self, file: Path, statements: list[ast.stmt]) -> None:
        self._file, self._instances = file, dict[str, Instance]()
        self._has_candidate = any(CANDIDATE in _defines(statement) for statement in statements)
        self._statements = _without_the_candidate(statements) if self._has_candidate else statements

    def _module(self, sizes: Mapping[str, int]) -> ModuleType:
        """Runs the file with these sizes in place of its constants."""
        module = ModuleType(f"ridgepoint_problem_{id(self)}_{len(self._instances)}")
        module.__file__, sys.modules[module.__name__] = str(self._file), module
        for statement in self._statements:
            exec(compile(ast.Module([statement], []), self._file, "exec"), vars(module))
            constants = _constants(statement)
            vars(module).update({n: sizes[d] for n in constants if (d := _dimension(n)) in sizes})
        return module

    def at(self, case: Case) -> Instance:
        if str(case) not in self._instances:
            self._instances[str(case)] = Instance(self._module(case.shape), case.shape)
        return self._instances[str(case)]

    def operation(self) -> Operation:
        constants = [
            pair for statement in self._statements for pair in _constants(statement).items()
        ]
        names = [_dimension(name) for name, _ in constants]
        sizes = {d: n for d, (_, n) in zip(names, constants, strict=True) if names.count(d) == 1}
        sizes = sizes or {"Problem": 1}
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
