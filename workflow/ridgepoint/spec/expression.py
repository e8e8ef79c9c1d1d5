"""Arithmetic and conditions in a config. They are parsed and walked, and never given to `eval`."""

import ast
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import Any

import simpleeval

from ridgepoint.errors import require
from ridgepoint.spec.arguments import Float64, Int64, Pointer, TensorMap
from ridgepoint.spec.launch import ceil_div, round_up
from ridgepoint.spec.mistakes import unknown

MOST_LETTERS = 1000
_AS_IN_C = {r"&&": " and ", r"\|\|": " or ", r"!(?!=)": " not "}


def _on_numbers(function: Callable[..., Any], *operands: Any) -> Any:
    for operand in operands:
        if not isinstance(operand, int | float):
            raise ValueError(f"{getattr(operand, 'buffer', operand)!r} is not a number")
    is_steep = function in (operator.pow, operator.lshift) and abs(operands[1]) > 63
    if is_steep or abs(result := function(*operands)) >= 2**63:
        raise ValueError("the result is too large")
    return result


def _tensor_map(array: Pointer, first: Any, second: Any, swizzle_bytes: int = 128) -> TensorMap:
    """With the rows and columns of a box; or with the array's sizes and the box's, as tuples."""
    if not (isinstance(first, tuple) or isinstance(second, tuple)):
        return TensorMap(array.buffer, (whole(first), whole(second)), swizzle_bytes)
    sizes, box = (tuple(map(whole, e)) if isinstance(e, tuple) else () for e in (first, second))
    if not 2 <= len(sizes) == len(box) <= 5:
        raise ValueError("tensor_map needs 2 to 5 sizes of the array, and as many of the box")
    return TensorMap(array.buffer, box, swizzle_bytes, sizes=sizes)


_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.USub: operator.neg,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.BitAnd: operator.and_,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_OPERATORS = {kind: partial(_on_numbers, function) for kind, function in _ARITHMETIC.items()} | {
    kind: simpleeval.DEFAULT_OPERATORS[kind]
    for kind in (ast.Eq, ast.NotEq, ast.In, ast.NotIn, ast.Not)
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f.__name__: partial(_on_numbers, f) for f in (min, max, ceil_div, round_up, float)},
    "int64": lambda value: Int64(whole(value, -(2**63))),
    "double": lambda value: Float64(_on_numbers(float, value)),
    "tensor_map": _tensor_map,
}
_SYNTAX = (
    ast.Constant,
    ast.Name,
    ast.Load,
    ast.Call,
    ast.Tuple,
    ast.List,
    ast.IfExp,
    ast.Compare,
    ast.BinOp,
    ast.UnaryOp,
    ast.BoolOp,
    ast.And,
    ast.Or,
    *_OPERATORS,
)
_TRUTHS = {"true": True, "false": False}
_WALKER = simpleeval.EvalWithCompoundTypes(_OPERATORS, dict(_FUNCTIONS))


@cache
def parse(text: str) -> ast.expr:
    if len(text) > MOST_LETTERS:
        raise ValueError(f"is longer than {MOST_LETTERS} letters")
    for in_c, in_python in _AS_IN_C.items():
        text = re.sub(in_c, in_python, text)
    try:
        tree = ast.parse(" ".join(text.split()), mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError("is not an expression, such as tile_n * stages <= 1024") from None
    for node in ast.walk(tree):
        if not isinstance(node, _SYNTAX):
            raise ValueError("may hold only numbers, names, arithmetic and comparisons")
        if isinstance(node, ast.Call) and (name := ast.unparse(node.func)) not in _FUNCTIONS:
            raise ValueError(f"calls an {unknown('function', name, _FUNCTIONS)}")
    return tree


@cache
def names_in(text: str) -> frozenset[str]:
    nodes = list(ast.walk(parse(text)))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    names = {node.id for node in nodes if isinstance(node, ast.Name) and node not in called}
    return frozenset(names - _TRUTHS.keys())


def numbers_in(text: str) -> list[Any]:
    return [node.value for node in ast.walk(parse(text)) if isinstance(node, ast.Constant)]


def require_known(text: str, known: Iterable[str]) -> None:
    try:
        names = names_in(text)
    except ValueError as error:
        raise ValueError(f"found {text!r}, which {error}") from None
    for name in sorted(names.difference(known := list(known))):
        raise ValueError(unknown("name", name, known))


def evaluate(text: str, values: Mapping[str, Any]) -> Any:
    _WALKER.names = {**_TRUTHS, **values}
    try:
        return _WALKER.eval(text, parse(text))
    except (
        simpleeval.InvalidExpression,
        ArithmeticError,
        AttributeError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise ValueError(f"in {text!r}: {error}") from None


def evaluate_all(text: str, values: Mapping[str, Any]) -> tuple[Any, ...]:
    """Evaluates a list of expressions that are separated by commas."""
    found = evaluate(text, values)
    return tuple(found) if isinstance(found, tuple | list) else (found,)


def whole(value: Any, least: int = 1) -> int:
    if isinstance(value, float) and not value.is_integer():
        raise ValueError(f"{value:g} is not a whole number; divide with // or ceil_div(a, b)")
    if not isinstance(value, int | float) or value < least:
        raise ValueError(f"{value!r} is not a whole number from {least} up")
    return int(value)


def evaluate_sizes(text: str, values: Mapping[str, Any]) -> tuple[int, ...]:
    return tuple(map(whole, evaluate_all(text, values)))


def as_condition(text: str) -> str:
    """Joins a list of conditions with `and`. Left as a tuple, it would always be true."""
    if not isinstance(tree := parse(text), ast.Tuple | ast.List):
        return text
    terms = [parse(as_condition(ast.unparse(term))) for term in tree.elts]
    return ast.unparse(ast.BoolOp(ast.And(), terms)) if terms else "true"


def require_met(condition: str | None, values: Mapping[str, Any]) -> None:
    if condition:
        require(bool(evaluate(condition, values)), f"needs {condition}")


def may_hold(condition: str, values: Mapping[str, Any]) -> bool:
    """False if a term of its `and` is false for these values, whatever its other names are."""
    tree = parse(condition)
    is_conjunction = isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And)
    terms = map(ast.unparse, getattr(tree, "values", ()) if is_conjunction else [tree])
    return all(evaluate(term, values) for term in terms if names_in(term) <= values.keys())
