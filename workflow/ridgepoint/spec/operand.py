"""How an operand is declared, and the buffer that it becomes for one case."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, cast

from pydantic import AfterValidator

from ridgepoint.spec.buffers import HALF_ULP, ITEM_BITS, Buffer, Distribution, Law, Role, Trial
from ridgepoint.spec.case import Arrays, Case, Params
from ridgepoint.spec.declarations import Expression
from ridgepoint.spec.expression import evaluate, evaluate_sizes, require_known, whole
from ridgepoint.spec.fields import Model, Tolerance
from ridgepoint.spec.mistakes import ConfigMistake, at, unknown
from ridgepoint.spec.parameters import Parameter

NamedTrial = Annotated[Trial | str, AfterValidator(lambda t: Trial(t) if isinstance(t, str) else t)]

_INTEGERS = ("u4", "i32", "i64")


class Drawn(Model):
    """Random values. They are normal unless `uniform` or `below` is given."""

    normal: tuple[float, float] = (0, 1)
    uniform: tuple[float, float] | None = None
    below: Expression | None = None

    def distribution(self, values: Params) -> Distribution:
        if self.below:
            return Distribution(Law.INDICES, whole(evaluate(self.below, values)), 0)
        if self.uniform:
            return Distribution(Law.UNIFORM, *self.uniform)
        return Distribution(Law.NORMAL, *self.normal)


class Array(Drawn):
    """An operand. `trials` gives it other values in further trials."""

    shape: Expression
    dtype: str = "fp32"
    role: Literal["input", "constant", "output", "in_out"] = "input"
    trials: dict[NamedTrial, Drawn] = {}
    tolerance: Tolerance | None = None

    def buffer(self, name: str, case: Case) -> Buffer:
        values = {**case.shape, **case.options}
        shape = evaluate_sizes(self.shape, values)
        dtype = str(case.options.get(self.dtype, self.dtype))
        if shape[-1] * ITEM_BITS[dtype] % 8:
            raise ValueError(f"{name} is {dtype}, so its rows need an even length, not {shape[-1]}")
        return Buffer(
            name,
            shape,
            dtype,
            Role(self.role),
            None if self.role == "output" else self.distribution(values),
            {
                cast(Trial, trial): drawn.distribution(values)
                for trial, drawn in self.trials.items()
            },
            self.tolerance,
        )

    def require_valid(
        self, dimensions: Sequence[str], options: Mapping[str, Parameter], may_be_given: bool
    ) -> None:
        """`may_be_given` says that the operation's `inputs` may supply the values."""
        laws = (self, *self.trials.values())
        for key, text in (("shape", self.shape), *(("below", law.below) for law in laws)):
            with at(key):
                require_known(text or "1", [*dimensions, *options])
        is_result = self.role in ("output", "in_out")
        known = HALF_ULP if is_result else ITEM_BITS.keys() - {"u8", "fp64"}
        option = options.get(self.dtype)
        for dtype in (option.choices or (option.default,)) if option else (self.dtype,):
            if dtype not in known:
                raise ConfigMistake(("dtype",), unknown(f"{self.role} type", dtype, sorted(known)))
            for law in laws:
                is_missing = dtype in _INTEGERS and not law.below and not may_be_given
                if is_missing or (law.below and dtype not in _INTEGERS):
                    raise ConfigMistake(("below",), "goes with u4, i32 and i64, and they need it")


def checked_inputs(given: Any, buffers: Mapping[str, Buffer]) -> Arrays:
    """The arrays from an operation's `inputs` function, once they are known to fit the operands."""
    import numpy as np

    if not isinstance(given, Mapping):
        raise ValueError(f"inputs must return a dict of arrays, not a {type(given).__name__}")
    arrays = {name: np.asarray(values) for name, values in given.items()}
    for name, array in arrays.items():
        if name not in buffers:
            raise ValueError(f"inputs returns an {unknown('input', name, buffers)}")
        shape, dtype = buffers[name].shape, buffers[name].dtype
        if array.shape != shape:
            raise ValueError(f"inputs gives {name} as {array.shape}; its shape is {shape}")
        if dtype in _INTEGERS:
            low = 0 if dtype == "u4" else -(2 ** (ITEM_BITS[dtype] - 1))
            if (
                (array % 1 != 0).any()
                or array.min() < low
                or array.max() >= low + 2 ** ITEM_BITS[dtype]
            ):
                raise ValueError(f"inputs gives values of {name} that {dtype} cannot hold")
    for name, buffer in buffers.items():
        is_drawable = buffer.values and buffer.values.law in (Law.INDICES, Law.EDGE_INDICES)
        if buffer.dtype in _INTEGERS and name not in arrays and not is_drawable:
            raise ValueError(f"{name} is {buffer.dtype}, so it needs `below` or values from inputs")
    return arrays
