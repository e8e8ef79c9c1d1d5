"""The one contract for operations, the project's and the user's alike.

docs/your_operations.md has every field. A field that takes a function calls it with the values that
its arguments name: any dimension, any option, `case`, and whatever that field's description adds.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, TypeAdapter

from ridgepoint.errors import OperationMistake, Unsupported, UserError, require
from ridgepoint.files import operation_name
from ridgepoint.spec.buffers import RANGES, REAL, Buffer, Role, Trial
from ridgepoint.spec.by_name import argument_names, call_by_name, names_of
from ridgepoint.spec.card import CPU_BYTES, CPU_FLOPS, Card
from ridgepoint.spec.case import Arrays, Case, Params, Value
from ridgepoint.spec.declarations import Callables, Expression, Kernel, Kernels
from ridgepoint.spec.expression import evaluate, whole
from ridgepoint.spec.fields import (
    NOT_EMPTY,
    UNVALIDATED,
    Model,
    Size,
    Tolerance,
    Values,
    or_function,
    put_into_words,
)
from ridgepoint.spec.input_files import read_array, read_arrays
from ridgepoint.spec.mistakes import in_one_line
from ridgepoint.spec.operand import Array, checked_inputs, drawn_on_the_host, is_drawable
from ridgepoint.spec.parameters import Parameter, declared_parameters
from ridgepoint.spec.presets import Preset
from ridgepoint.spec.reference import (
    Change,
    DeviceReference,
    Expected,
    require_numbers,
    run_reference,
)
from ridgepoint.spec.variant import Variant

Formula = Callable[..., Any]

NO_FILE_GIVES = "no file gives"
# The default error allowed in an output element, as a share of the magnitude that its reference
# reports for it, such as the sum of the absolute values of a dot product's terms.
USUAL_TOLERANCE = 1e-5
_ODD_SIZES = (3, 37, 53, 5, 7)


def _as_parameters(options: Any) -> dict[str, Parameter]:
    """A default, or a list of choices that starts with it, stands for a Parameter."""
    with put_into_words():
        given = TypeAdapter(dict[str, Values]).validate_python(options)
    return {
        name: values[0]
        if isinstance(values[0], Parameter)
        else declared_parameters({name: values})[name]
        for name, values in given.items()
    }


def _by_trial(inputs: Any) -> dict[Trial, Formula | str | Path]:
    given = inputs if isinstance(inputs, Mapping) else {REAL: inputs} if inputs else {}
    if not all(callable(make) or isinstance(make, str | Path) for make in given.values()):
        raise ValueError(
            "should be a function or a file, or a map from the names of trials to them"
        )
    return {t if isinstance(t, Trial) else Trial(str(t)): make for t, make in given.items()}


@dataclass(frozen=True)
class Work:
    """The useful work of one call. Each of `buffers` has the size that a call must move of it."""

    buffers: tuple[Buffer, ...]
    flops: int

    @property
    def nbytes(self) -> int:
        """An operand crosses the memory bus once, or twice if it is updated in place."""
        again = (b.nbytes if b.role is Role.IN_OUT else b.bytes_written for b in self.buffers)
        return sum(b.nbytes for b in self.buffers) + sum(again)

    @property
    def fits_the_cpu(self) -> bool:
        """Whether the CPU executor takes a case of this size."""
        return self.flops <= CPU_FLOPS and self.nbytes <= CPU_BYTES


class Operation(Model):
    """What to compute, how to check it, and the variants that compute it."""

    dimensions: Annotated[list[str], NOT_EMPTY]
    default_sizes: dict[str, Size] = {}
    """Of the last dimensions, which a shape may then leave out."""
    options: Annotated[dict[str, Parameter], UNVALIDATED, BeforeValidator(_as_parameters)] = {}
    presets: Annotated[Mapping[str, Preset], UNVALIDATED] = {}
    edge_shapes: Annotated[list[tuple[Size, ...]], BeforeValidator(lambda given: given or [])] = []

    operands: Annotated[dict[str, Array] | Formula, or_function(dict[str, Array])]
    """A function returns such a map, or the Buffers themselves."""
    inputs: Annotated[
        dict[Trial, Formula | str | Path], UNVALIDATED, BeforeValidator(_by_trial)
    ] = {}
    """Functions that also take `rng`, and return the values of some inputs; or files that hold
    them by name. The first is timed."""

    flops: Annotated[str | Formula, or_function(Expression)] = "0"
    """A function may also take any input."""
    bytes_read: Formula | None = None
    """Returns the useful bytes of the operands that a call moves only in part. It may also take any
    input."""
    roof: Annotated[str | Formula, or_function(Literal["fp32", "fp16", "fp8"])] = "fp32"
    tokens: Annotated[str | Formula, or_function(Expression)] | None = None

    reference: Formula | None = None
    """Also takes any input as an FP64 or integer array; or `inputs` as stored, with `rows`."""
    torch_reference: Formula | None = None
    """In place of `reference`: takes tensors, and also races as the baseline."""
    by_rows: list[str] = []
    device_reference: Annotated[Kernel | DeviceReference | None, UNVALIDATED] = None
    tolerance: Annotated[float | Formula, or_function(Tolerance)] | None = None
    """A share of an element's magnitude. A function may also take the candidate's `accuracy`.
    Without it, each element's bound is derived from the reference."""

    kernels: Kernels = {}
    callables: Callables = {}
    variants: Annotated[tuple[Variant, ...], UNVALIDATED] = ()
    """Variants whose launches a Python function works out. Loading adds those declared above."""
    baseline: str = ""
    """The peer that a user of the library gets without choosing."""
    untuned: Annotated[list[str] | Formula, or_function(list[str])] = []
    """Where the dispatch table has no entry, a call takes the first of these that can run. A
    function also takes `card`, and may give a name with its parameters as a pair."""

    # Set when the operation is loaded.
    _location: str = ""
    _file: Path = Path()
    _has_edges: bool = True
    _narrow_reference: Formula | None = None

    def loaded_from(self, location: str, file: Path, has_edges: bool = True) -> "Operation":
        """A copy that knows its place, and has its default edge shapes. Without `has_edges`, they
        only serve as examples, and a small twin of a configured shape takes their place."""
        count = len(self.dimensions)
        edge_shapes = self.edge_shapes or [(1,) * count, (_ODD_SIZES * count)[:count]]
        loaded = self.model_copy(update={"edge_shapes": edge_shapes})
        loaded._location, loaded._file, loaded._has_edges = location, file, has_edges
        return loaded

    def with_variants(self, variants: Iterable[Variant]) -> "Operation":
        return self.model_copy(update={"variants": tuple(variants)})

    def with_narrow_reference(self, reference: Formula) -> "Operation":
        changed = self.model_copy()
        changed._narrow_reference = reference
        return changed

    def with_edges(self, cases: Iterable[Case]) -> "Operation":
        return self.model_copy(update={"edge_shapes": [tuple(c.shape.values()) for c in cases]})

    @property
    def name(self) -> str:
        return operation_name(self._location)

    @property
    def file(self) -> Path:
        return self._file

    @property
    def has_edges(self) -> bool:
        return self._has_edges

    def is_edge(self, case: Case) -> bool:
        return self._has_edges and tuple(case.shape.values()) in self.edge_shapes

    @property
    def location(self) -> str:
        """Its folder or file, as `files.locate` takes it."""
        return self._location

    @property
    def is_users(self) -> bool:
        return self._location.startswith("./")

    @contextmanager
    def _naming_the_line(self, case: Case) -> Iterator[None]:
        """Turns an error in one of the operation's functions into a message with its line."""
        try:
            yield
        except (MemoryError, UserError, Unsupported):
            raise
        except Exception as error:
            said = in_one_line(error, self._file)
            raise OperationMistake(f"{said} (at {case})") from error

    def _value_of(self, field: Any, case: Case, /, **more: Any) -> Any:
        if not callable(field):
            return field
        with self._naming_the_line(case):
            return call_by_name(field, more | names_of(case))

    def _count(self, field: str | Formula, case: Case, /, **more: Any) -> int:
        if callable(field):
            return whole(math.ceil(self._value_of(field, case, **more)), 0)
        return whole(math.ceil(evaluate(field, case.shape | case.options)), 0)

    def case(self, *sizes: int, **options: Value) -> Case:
        defaults = {name: option.default for name, option in self.options.items()}
        return Case(dict(zip(self.dimensions, sizes, strict=True)), defaults | options)

    def buffers(self, case: Case) -> tuple[Buffer, ...]:
        found = self._value_of(self.operands, case)
        if isinstance(found, Mapping):
            return tuple(array.buffer(name, case) for name, array in found.items())
        return case.with_pitches(found)

    def in_place(self, case: Case) -> bool:
        with suppress(Unsupported):  # Some options rule out the smallest shapes.
            return any(buffer.role is Role.IN_OUT for buffer in self.buffers(case))
        return False

    @property
    def timed_trial(self) -> Trial:
        return next(iter(self.inputs), REAL)

    def trials(self, case: Case) -> list[Trial]:
        """The timed trial, and then every other that `inputs` or an operand names."""
        operand_trials = (trial for buffer in self.buffers(case) for trial in buffer.trials)
        return list(dict.fromkeys((self.timed_trial, *self.inputs, *operand_trials)))

    def from_files(self, case: Case, trial: Trial) -> Arrays:
        """At an edge shape, an operand is drawn if no file has it in that shape."""
        folder, values, is_edge = self._file.parent, case.shape | case.options, self.is_edge(case)
        buffers = {b.name: b for b in self.buffers(case) if b.role is not Role.OUTPUT}
        make = self.inputs.get(trial, self.inputs.get(self.timed_trial))
        declared = self._value_of(self.operands, case)
        arrays: dict[str, Any] = {}
        may_fail = suppress(*([ValueError] if is_edge else []))
        with self._naming_the_line(case):
            if isinstance(make, str | Path):
                with may_fail:
                    found = read_arrays(str(make).format(**values), folder)
                    if not (arrays := {name: found[name] for name in buffers if name in found}):
                        raise ValueError(f"{make} holds none of {', '.join(buffers)}")
            for name, array in declared.items() if isinstance(declared, Mapping) else ():
                if name in buffers and (place := array.file_for(trial)):
                    with may_fail:
                        arrays[name] = read_array(place.format(**values), name, folder)
            if is_edge and not callable(make):
                for name in (n for n in buffers if not is_drawable(buffers[n], trial)):
                    fits = name in arrays and arrays[name].shape == buffers[name].shape
                    require(fits, f"{NO_FILE_GIVES} {name} at this shape")
            fitting = {
                n: a for n, a in arrays.items() if not is_edge or a.shape == buffers[n].shape
            }
            return checked_inputs(fitting, buffers, "a file")

    def given_inputs(self, case: Case, trial: Trial, seed: Sequence[int]) -> Arrays:
        """The arrays that files and `inputs` give for a trial. Without a function for that trial,
        the timed trial's serves, for the operands that have no distribution for it."""
        import numpy as np

        rng = np.random.default_rng(seed)
        make = self.inputs.get(trial, self.inputs.get(self.timed_trial))
        given = self._value_of(make, case, rng=rng) if callable(make) else {}
        buffers = {b.name: b for b in self.buffers(case) if b.role is not Role.OUTPUT}
        with self._naming_the_line(case):
            arrays = {
                name: array
                for name, array in checked_inputs(given, buffers).items()
                if trial in self.inputs or trial not in buffers[name].trials
            }
            arrays = {**self.from_files(case, trial), **arrays}
            for name in (name for name in buffers if name not in arrays):
                if not is_drawable(buffers[name], trial):
                    dtype = buffers[name].dtype
                    raise ValueError(
                        f"{name} is {dtype}, so it needs `below` or values from inputs"
                    )
                if trial == self.timed_trial and name in self._work_arguments:
                    arrays[name] = drawn_on_the_host(buffers[name], rng)
        return arrays

    def timed_inputs(self, case: Case, seed: int) -> Arrays:
        return self.given_inputs(case, self.timed_trial, [seed])

    @property
    def _work_arguments(self) -> set[str]:
        formulas = (f for f in (self.flops, self.bytes_read) if callable(f))
        return {name for formula in formulas for name in argument_names(formula)}

    def work_depends_on_inputs(self, case: Case) -> bool:
        return not self._work_arguments <= names_of(case).keys()

    def work(self, case: Case, seed: int = 0) -> Work:
        """The useful work of a call, on the inputs that a run with this seed times."""
        given = self.timed_inputs(case, seed) if self.work_depends_on_inputs(case) else {}
        # A sum of lengths in 32 bits, times a row's bytes, would wrap around.
        given = {n: a.astype("int64") if a.dtype.kind in "iu" else a for n, a in given.items()}
        buffers = {buffer.name: buffer for buffer in self.buffers(case)}
        read = self._value_of(self.bytes_read, case, **given) or {}
        with self._naming_the_line(case):
            for name, nbytes in read.items():
                if name not in buffers:
                    raise ValueError(f"bytes_read names {name!r}, which is no operand")
                if whole(float(nbytes), 0) > buffers[name].nbytes:
                    raise ValueError(f"bytes_read gives more than all of {name}")
                buffers[name] = replace(buffers[name], shape=(int(nbytes),), dtype="u8")
        moved = tuple(
            buffer for buffer in buffers.values() if buffer.nbytes or buffer.bytes_written
        )
        return Work(moved, self._count(self.flops, case, **given))

    def useful_bytes(self, case: Case) -> int:
        return self.work(case).nbytes

    def roof_name(self, case: Case) -> str:
        return str(self._value_of(self.roof, case))

    def untuned_choices(self, case: Case, card: Card) -> list[tuple[str, Params]]:
        choices = self._value_of(self.untuned, case, card=card) or self.dispatchable
        return [(each, {}) if isinstance(each, str) else each for each in choices]

    def token_count(self, case: Case) -> int | None:
        return None if self.tokens is None else self._count(self.tokens, case)

    def results(
        self, case: Case, inputs: Arrays, rows: range, change: Change | None = None
    ) -> Expected:
        """What the reference returns, NaN included."""
        outputs = [buffer for buffer in self.buffers(case) if buffer.is_result]
        with self._naming_the_line(case):
            assert self.reference
            return run_reference(self.reference, self.by_rows, outputs, case, inputs, rows, change)

    def narrow_results(self, case: Case, inputs: Arrays, rows: range) -> Expected:
        """What a reference in PyTorch returns in the operands' own types. Others return nothing."""
        if not self._narrow_reference:
            return {}
        narrow = self.model_copy(update={"reference": self._narrow_reference})
        return narrow.results(case, inputs, rows)

    def valid_results(self, case: Case, inputs: Arrays, rows: range) -> Expected:
        self.require_valid(case, results := self.results(case, inputs, rows))
        return results

    def require_valid(self, case: Case, results: Expected) -> None:
        """Raises if a result is NaN, or does not fit its integer type."""
        with self._naming_the_line(case):
            for buffer in self.buffers(case):
                if buffer.is_result:
                    require_numbers(buffer, results[buffer.name])

    def tolerance_of(self, output: Buffer, case: Case, accuracy: str) -> float | None:
        """The error allowed beyond half an ulp, as a share of an element's magnitude. None stands
        for a derived bound, which a reference on the device cannot give."""
        if output.tolerance is not None:
            return output.tolerance
        if output.dtype in RANGES:
            return 0
        if self.tolerance is None:
            return USUAL_TOLERANCE if self.device_reference else None
        return float(self._value_of(self.tolerance, case, accuracy=accuracy))

    @property
    def dispatchable(self) -> dict[str, Variant]:
        """The variants that a dispatch table may name."""
        contenders = (v for v in self.variants if v.kind in ("own", "peer"))
        return {v.name: v for v in contenders if v.dispatchable and not v.package}
