"""How an operand is declared, and the buffer that it becomes for one case."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast

from pydantic import AfterValidator, BeforeValidator

from ridgepoint.spec.buffers import ITEM_BITS, RANGES, Buffer, Distribution, Law, Role, Trial
from ridgepoint.spec.case import Arrays, Case, Params
from ridgepoint.spec.declarations import Expression
from ridgepoint.spec.expression import evaluate, evaluate_sizes, require_known, whole
from ridgepoint.spec.fields import Model, Tolerance
from ridgepoint.spec.mistakes import ConfigMistake, at, unknown
from ridgepoint.spec.parameters import Parameter

if TYPE_CHECKING:
    from numpy.random import Generator
    from numpy.typing import NDArray

NamedTrial = Annotated[Trial | str, AfterValidator(lambda t: Trial(t) if isinstance(t, str) else t)]

_INDEX_TYPES = ("i32", "i64")  # Their whole range would be of no use.
_LAWS_OF_INTEGERS = (Law.INDICES, Law.EDGE_INDICES, Law.WHOLE_NUMBERS)


class Drawn(Model):
    """An operand's values: those in `file`, or else random ones. Those are normal, or for integers
    span their type, unless `uniform` or `below` is given."""

    normal: tuple[float, float] = (0, 1)
    uniform: tuple[float, float] | None = None
    below: Expression | None = None
    file: Annotated[str, BeforeValidator(str)] = ""

    def distribution(self, values: Params, dtype: str) -> Distribution:
        if dtype not in RANGES:
            law, parameters = (
                (Law.UNIFORM, self.uniform) if self.uniform else (Law.NORMAL, self.normal)
            )
            return Distribution(law, *parameters)
        if not (self.below or self.uniform) and dtype in _INDEX_TYPES:
            return Distribution(Law.NORMAL, 0, 0)  # `inputs` or a file must give the values.
        least, most = RANGES[dtype]
        limit = self.below and whole(evaluate(self.below, values))
        low, high = (0, limit - 1) if limit else self.uniform or (least, most)
        if not least <= low <= high <= most or low % 1 or high % 1 or high - low >= 2**53:
            raise ValueError(f"{dtype} cannot hold the whole numbers from {low:g} to {high:g}")
        if limit:
            return Distribution(Law.INDICES, limit, 0)
        return Distribution(Law.WHOLE_NUMBERS, low, high)


class Array(Drawn):
    """An operand. `trials` gives it other values in further trials."""

    shape: Expression
    dtype: str = "fp32"
    role: Literal["input", "constant", "output", "in_out", "cache"] = "input"
    written: Expression | None = None
    """The elements of a cache that a call writes."""
    trials: dict[NamedTrial, Drawn] = {}
    tolerance: Tolerance | None = None

    def buffer(self, name: str, case: Case) -> Buffer:
        values = {**case.shape, **case.options}
        shape = evaluate_sizes(self.shape, values) or (1,)
        dtype = str(case.options.get(self.dtype, self.dtype))
        if shape[-1] * ITEM_BITS[dtype] % 8:
            raise ValueError(f"{name} is {dtype}, so its rows need an even length, not {shape[-1]}")
        written = whole(evaluate(self.written, values)) if self.written else 0
        return Buffer(
            name,
            shape,
            dtype,
            Role(self.role),
            None if self.role == "output" else self.distribution(values, dtype),
            {
                cast(Trial, trial): drawn.distribution(values, dtype)
                for trial, drawn in self.trials.items()
            },
            self.tolerance,
            bytes_written=min(written, math.prod(shape)) * ITEM_BITS[dtype] // 8,
        )

    def require_valid(
        self, dimensions: Sequence[str], options: Mapping[str, Parameter], may_be_given: bool
    ) -> None:
        """`may_be_given` says that the operation's `inputs` may supply the values."""
        laws = (self, *self.trials.values())
        if self.written and self.role != "cache":
            raise ConfigMistake(("written",), "goes with the role cache")
        for key, text in (
            ("shape", self.shape),
            ("written", self.written),
            *(("below", law.below) for law in laws),
        ):
            with at(key):
                require_known(text or "1", [*dimensions, *options])
        option = options.get(self.dtype)
        for dtype in (option.choices or (option.default,)) if option else (self.dtype,):
            if dtype not in ITEM_BITS:
                said = unknown(f"{self.role} type", dtype, sorted(ITEM_BITS))
                raise ConfigMistake(("dtype",), said)
            for law in laws if self.role != "output" else ():
                if law.below and dtype not in RANGES:
                    raise ConfigMistake(("below",), f"goes with integers, not with {dtype}")
                if dtype in RANGES and "normal" in law.model_fields_set:
                    raise ConfigMistake(("normal",), f"does not go with {dtype}; give `uniform`")
                is_given = law.below or law.uniform or law.file or may_be_given
                if dtype in _INDEX_TYPES and not is_given:
                    said = f"{dtype} needs it, or `uniform`, a `file` or values from `inputs`"
                    raise ConfigMistake(("below",), said)

    def file_for(self, trial: Trial) -> str:
        return self.trials.get(trial, self).file


def is_drawable(buffer: Buffer, trial: Trial) -> bool:
    values = buffer.trials.get(trial, buffer.values)
    return buffer.dtype not in RANGES or (values is not None and values.law in _LAWS_OF_INTEGERS)


def drawn_on_the_host(buffer: Buffer, rng: "Generator") -> "NDArray[Any]":
    """Values for an operand on which the useful work depends, and which must so be known."""
    assert buffer.values
    law, a, b = buffer.values.law, buffer.values.a, buffer.values.b
    if buffer.dtype in RANGES:
        low, high = (a, b) if law is Law.WHOLE_NUMBERS else (0, a - 1)
        return rng.integers(int(low), int(high), buffer.shape, endpoint=True)
    return (rng.uniform if law is Law.UNIFORM else rng.normal)(a, b, buffer.shape)


def as_array(values: Any) -> "NDArray[Any]":
    """A NumPy array from anything like one, PyTorch's narrow types included."""
    import numpy as np

    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() and values.itemsize < 4 else values
        return np.asarray(values.numpy())
    return np.asarray(values)


def require_whole_numbers(subject: str, array: "NDArray[Any]", dtype: str) -> None:
    least, most = RANGES[dtype]
    is_whole = array.dtype.kind in "biu" or (array.astype("float64") % 1 == 0).all()
    if not is_whole or int(array.min()) < least or int(array.max()) > most:
        raise ValueError(f"{subject} that {dtype} cannot hold")


def checked_inputs(given: Any, buffers: Mapping[str, Buffer], source: str = "inputs") -> Arrays:
    """The arrays from an `inputs` function or a file, once they are known to fit the operands."""
    if not isinstance(given, Mapping):
        raise ValueError(f"inputs must return a dict of arrays, not a {type(given).__name__}")
    arrays = {name: as_array(values) for name, values in given.items()}
    for name, array in arrays.items():
        if name not in buffers:
            raise ValueError(f"{source} returns an {unknown('input', name, buffers)}")
        shape, dtype = buffers[name].shape, buffers[name].dtype
        if array.shape != shape and not array.size == buffers[name].count == 1:
            raise ValueError(f"{source} gives {name} as {array.shape}; its shape is {shape}")
        if array.dtype.name.startswith(("bytes", "complex", "object", "str", "void")):
            raise ValueError(f"{source} gives {name} as {array.dtype}, not as real numbers")
        arrays[name] = array.reshape(shape)
        if dtype in RANGES:
            require_whole_numbers(f"{source} gives values of {name}", array, dtype)
    return arrays
