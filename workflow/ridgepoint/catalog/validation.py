"""Finds the mistakes in an operation that show without running any of it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ridgepoint.spec.buffers import Role
from ridgepoint.spec.by_name import argument_names, call_by_name, names_of
from ridgepoint.spec.expression import require_known
from ridgepoint.spec.mistakes import ConfigMistake, at, unknown
from ridgepoint.spec.operand import Array
from ridgepoint.spec.operation import Operation


def _require_offered(key: str, used: Iterable[str], offered: Sequence[str]) -> None:
    for name in used:
        if name not in offered and name != "case":
            raise ConfigMistake((key,), unknown("input", name, offered))


def _require_valid_operands(operation: Operation, arrays: Mapping[str, Array]) -> None:
    if not any(array.role in ("output", "in_out") or array.written for array in arrays.values()):
        raise ConfigMistake(("operands",), "none has the role output or in_out")
    for name, array in arrays.items():
        with at("operands", name):
            array.require_valid(operation.dimensions, operation.options, bool(operation.inputs))


def require_valid(operation: Operation) -> None:
    numbers = [*operation.dimensions, *operation.options]
    if not all(name[:1].isupper() or name == "batch" for name in operation.dimensions):
        # Each becomes a column, and the tables' other columns are in lower case.
        raise ConfigMistake(
            ("dimensions",), "each should start with a capital, as M or Rows, or be batch"
        )
    if any(len(sizes) != len(operation.dimensions) for sizes in operation.edge_shapes):
        raise ConfigMistake(("edge_shapes",), f"each needs {len(operation.dimensions)} sizes")

    operands: Any = operation.operands
    if callable(operands):
        _require_offered("operands", argument_names(operands), numbers)
        operands = call_by_name(operands, names_of(operation.case(*operation.edge_shapes[0])))
    if isinstance(operands, Mapping):
        roles = {name: Role(array.role) for name, array in operands.items()}
    else:
        roles = {buffer.name: buffer.role for buffer in operands}
    for name in (names := [*numbers, *roles]):
        if not name.isidentifier() or names.count(name) > 1:
            raise ValueError(f"{name!r} should be a name that nothing else in the operation has")
    if isinstance(operands, Mapping):
        _require_valid_operands(operation, operands)

    inputs = [name for name, role in roles.items() if role is not Role.OUTPUT]
    for key, also_offered in (
        ("flops", inputs),
        ("bytes_read", inputs),
        ("tokens", []),
        ("roof", []),
        ("tolerance", ["accuracy"]),
    ):
        if callable(value := getattr(operation, key)):
            _require_offered(key, argument_names(value), [*numbers, *also_offered])
        elif key in ("flops", "tokens") and value:
            with at(key):
                require_known(value, numbers)
    for function in filter(callable, operation.inputs.values()):
        _require_offered("inputs", argument_names(function), [*numbers, "rng"])
    if not (reference := operation.reference or operation.torch_reference):
        raise ConfigMistake(("reference",), "is missing; give it or torch_reference")
    if operation.reference and operation.torch_reference:
        raise ConfigMistake(("torch_reference",), "stands in place of reference; give only one")
    special = ("inputs", "rows") if operation.reference else ("inputs",)
    used = (name for name in argument_names(reference) if name not in special)
    _require_offered("reference", used, [*numbers, *inputs])
    _require_offered("by_rows", operation.by_rows, [*numbers, *inputs])
    for name in operation.default_sizes.keys() - set(operation.dimensions):
        raise ConfigMistake(("default_sizes",), unknown("dimension", name, operation.dimensions))


def require_known_variants(operation: Operation) -> None:
    names = [variant.name for variant in operation.variants]
    for key, used in (
        ("baseline", filter(None, [operation.baseline])),
        ("untuned", [] if callable(operation.untuned) else operation.untuned),
    ):
        for name in set(used) - set(names):
            raise ConfigMistake((key,), unknown("variant", name, names))
