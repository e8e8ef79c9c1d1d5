"""Decides whether what a candidate left on the bench is right."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgepoint.build.symbols import linked
from ridgepoint.catalog import torch_reference
from ridgepoint.device.base import OutOfMemory, View
from ridgepoint.errors import UserError
from ridgepoint.files import read_json
from ridgepoint.measure.bench import Bench, as_stored
from ridgepoint.measure.checking.compare import COMPARED_ON_DEVICE, Comparison, Errors
from ridgepoint.measure.checking.derived import LEAST_SHARE
from ridgepoint.measure.checking.host_reference import HostReference
from ridgepoint.measure.checking.kept_arrays import NOTHING_KEPT, KeptArrays
from ridgepoint.measure.checking.made_rules import errors_under
from ridgepoint.measure.checking.made_trials import MadeTrial, Rule
from ridgepoint.spec.buffers import RANGES, Buffer, Role, Trial
from ridgepoint.spec.case import Arrays, Case
from ridgepoint.spec.launch import Program
from ridgepoint.spec.operation import Operation
from ridgepoint.spec.reference import REFERENCE_PARTS, DeviceReference, Parts, shape_of_rows
from ridgepoint.store.jobs import Candidate
from ridgepoint.store.keys import key_of

CHUNK_ELEMENTS = 1 << 25  # A larger reference is computed in chunks, and again for each result.
WHOLE_FACTOR = 4  # A reference in PyTorch computes all rows each time, so its chunks are larger.
COMPARED_ON_HOST = 1 << 20  # An output with fewer elements is downloaded.
HOST_FLOPS = 1 << 26  # Up to here, NumPy computes the reference.

Reference = HostReference | Mapping[str, tuple[View, ...]]


@dataclass(frozen=True)
class Verdict:
    """`reason` says why a result is wrong, and `lost_precision` by how much a right one misses the
    operation's bound."""

    reason: str = ""
    max_abs_error: float | None = None
    error_over_bound: float | None = None
    lost_precision: str = ""

    def row(self) -> dict[str, Any]:
        return {
            "status": "wrong" if self.reason else "ok",
            "reason": self.reason,
            "max_abs_error": self.max_abs_error,
            "error_over_bound": self.error_over_bound,
        }


class Judge:
    """Draws a bench's operands, and compares results with the reference for those operands.

    `made` gives all the inputs, and its rule replaces the operation's bound. Judges that take turns
    on one bench each need a `room`, a bench without operands, for their references.
    A judge that `repeats` the timed trial on new values looks for stale results. It passes noise,
    and derives no bound for a result that is within the least that such a bound can be.
    """

    def __init__(
        self,
        bench: Bench,
        operation: Operation,
        case: Case,
        reference_build: str | None,
        seed: Any,
        trial: Trial | None = None,
        made: MadeTrial | None = None,
        kept: KeptArrays = NOTHING_KEPT,
        repeats: bool = False,
        room: Bench | None = None,
    ) -> None:
        self._repeats = repeats
        self._kept = kept.of(case.shape, case.options, seed)
        self._uploaded: dict[str, tuple[NDArray[Any], View]] = {}
        self.bench, self.trial = bench, trial or operation.timed_trial
        self.reference_seconds, self.made, self._room = 0.0, made, room or bench
        self._operation, self._case, self._seed = operation, case, seed
        is_large = reference_build and operation.work(case).flops > HOST_FLOPS
        self._build = reference_build if is_large else None
        self._outputs = [a for a in bench.operands.values() if a.buffer.is_result]
        self._latest: dict[int, tuple[range, Reference]] = {}  # For each of the two draws.
        self._known: dict[tuple[Any, ...], dict[str, Errors]] = {}
        torch_reference.compute_on(bench.device.index)
        self._draw()

    @property
    def computes_on_device(self) -> bool:
        return bool(self._build)

    @cached_property
    def _moved(self) -> tuple[Buffer, ...]:
        return self._operation.work(self._case).buffers

    @cached_property
    def _given(self) -> list[Arrays]:
        """For each draw, the inputs that come from the host, in their operands' types."""
        if self.made:
            return [self.made.inputs]
        entropy = int(key_of(self._seed, self.trial.name), 16)
        draws = range(min(2, self.bench.copies))
        given = (self._operation.given_inputs(self._case, self.trial, [entropy, i]) for i in draws)
        types = {name: allocation.buffer.dtype for name, allocation in self.bench.operands.items()}
        return [{n: as_stored(a, types[n]) for n, a in arrays.items()} for arrays in given]

    def _draw(self) -> None:
        self.bench.draw(self._seed, self.trial, self._given)
        self.bench.drawn_by = self

    def take_the_bench(self) -> None:
        """Draws its operands again, if another judge has drawn since."""
        if self.bench.drawn_by is not self:
            self._draw()

    def set_aside(self) -> "Judge":
        """Computes its references now, for use after `resumed`. PyTorch empties its cache when the
        card is full, so it should do its work before any graph depends on that cache."""
        for draw in range(min(2, self.bench.copies)):
            self.reference(draw)
        return self

    def resumed(self) -> "Judge":
        """Draws the same operands again, now that there are graphs."""
        torch_reference.compute_on(self.bench.device.index, is_in_a_race=True)
        self._draw()
        return self

    def _chunks(self) -> Iterator[range]:
        height = self._outputs[0].buffer.shape[0]
        if any(a.buffer.shape[0] != height for a in self._outputs):
            return iter([range(height)])  # The results share no rows, so each is taken whole.
        most = CHUNK_ELEMENTS * (WHOLE_FACTOR if self._operation.torch_reference else 1)
        step = max(1, most * height // sum(a.buffer.count for a in self._outputs))
        return (range(first, min(height, first + step)) for first in range(0, height, step))

    def _as_drawn(self, draw: int) -> dict[str, View]:
        return {n: a.view(draw) for n, a in (self.bench.operands | self.bench.starts).items()}

    def inputs(self, draw: int = 0) -> Arrays:
        if self.made:
            return self.made.inputs
        self.take_the_bench()
        given = self._as_drawn(draw).items()
        return {name: self.bench.read(view) for name, view in given if view.buffer.read_only}

    def on_device(self, draw: int, rows: range, build: str) -> Mapping[str, tuple[View, ...]]:
        assert isinstance(self._operation.device_reference, DeviceReference)
        outputs = [allocation.buffer for allocation in self._outputs]
        buffers = {
            f"{o.name}_{part}": Buffer(
                f"{o.name}_{part} {draw}", shape_of_rows(o, outputs, rows), "fp64", Role.SCRATCH
            )
            for o in outputs
            for part in REFERENCE_PARTS
        }
        launch = self._operation.device_reference.launch(self._case, rows)
        program = launch if isinstance(launch, Program) else Program((launch,))
        buffers |= {scratch.name: scratch for scratch in program.buffers}
        held = self._room.views(Program((), tuple(buffers.values())), build)
        views = self._as_drawn(draw) | {name: held[buffer.name] for name, buffer in buffers.items()}
        built = read_json(self.bench.device.store.build(build))
        if built["status"] != "ok":
            raise UserError(f"The device reference does not compile: {built['reason']}")
        steps = linked(program, built, or_the_only=True)[0].steps
        self.bench.device.bind_all(steps, build, views, False)()
        self.bench.device.synchronize()
        return {
            o.name: tuple(views[f"{o.name}_{part}"] for part in REFERENCE_PARTS) for o in outputs
        }

    def reference(self, draw: int = 0, rows: range | None = None) -> Reference:
        """The reference of these rows, or else of the first chunk."""
        rows = rows or next(self._chunks())
        if draw not in self._latest or self._latest[draw][0] != rows:
            self.take_the_bench()
            start = time.perf_counter()
            found: Reference
            if self._build:
                found = self.on_device(draw, rows, self._build)
            else:
                inputs, is_made = self.inputs(draw), bool(self.made)
                drawn = (self.bench.operands | self.bench.starts).items()
                prints = {n: a.intact[1::2][draw % a.copies] for n, a in drawn if n in inputs}
                kept = self._kept.of(self.trial.name, draw, prints)
                found = HostReference(self._operation, self._case, inputs, rows, is_made, kept)
            self.reference_seconds += time.perf_counter() - start
            self._latest[draw] = rows, found
        return self._latest[draw][1]

    def tolerance(self, output: Buffer, accuracy: str = "standard") -> float | None:
        return self._operation.tolerance_of(output, self._case, accuracy)

    def _upload(self, found: View, draw: int, parts: Parts) -> list[View]:
        """A host reference's parts on the device, if it is quicker to compare there."""
        output, views = found.buffer, []
        if output.count < COMPARED_ON_HOST or output.dtype not in COMPARED_ON_DEVICE:
            return []
        for part, array in zip(REFERENCE_PARTS, parts, strict=False):
            buffer = Buffer(f"{output.name}_{part} {draw}", output.shape, "fp64", Role.SCRATCH)
            if self._uploaded.get(buffer.name, [None])[0] is not array:
                try:
                    view = self._room.views(Program((), (buffer,)), None)[buffer.name]
                except OutOfMemory:
                    return []
                self.bench.device.upload(view.address, np.ascontiguousarray(array).view(np.uint8))
                self._uploaded[buffer.name] = array, view
            views.append(self._uploaded[buffer.name][1])
        return views

    def _compared(
        self, found: View, first_row: int, reference: Reference, draw: int, tolerance: float | None
    ) -> Errors:
        """The errors under a stated tolerance, or without one under the derived bound."""
        name = found.buffer.name
        comparison = Comparison(
            self.bench, found, first_row, None if self.trial.exact else tolerance
        )
        if not isinstance(reference, HostReference):
            return comparison.on_device(*reference[name])
        if tolerance is not None or self.trial.exact:
            parts = reference.stated(name)
            views = self._upload(found, draw, parts)
            return comparison.on_device(*views) if views else comparison.on_host(*parts)
        may_skip = self._repeats and found.buffer.role is Role.OUTPUT
        if may_skip and (errors := self._if_plainly_right(found, first_row, reference, draw)):
            return errors
        derived = reference.derived[name]
        # The device can only tell that all is within the bound. Anything else takes the host.
        if derived.start is None and (
            views := self._upload(found, draw, (derived.value, derived.allowed))
        ):
            errors = replace(comparison, share=1).on_device(*views)
            if not errors.bad:
                return errors
        errors = derived.errors(result := self.bench.read(found), first_row)
        is_excused = self._repeats and errors.bad and derived.is_noise(result)
        return errors.excused() if is_excused else errors

    def _if_plainly_right(
        self, found: View, first_row: int, reference: HostReference, draw: int
    ) -> Errors | None:
        """The errors, if they are within the least that a derived bound can be."""
        share = 0 if found.buffer.dtype == "fp64" else LEAST_SHARE
        comparison, value = (
            Comparison(self.bench, found, first_row, share),
            reference.value(found.buffer.name),
        )
        views = self._upload(found, draw, (value,))
        errors = comparison.on_device(*views, *views) if views else comparison.on_host(value, value)
        return None if errors.bad else Errors(errors.max_abs_error)

    def _on_made_values(
        self, found: View, first_row: int, reference: Reference, tolerance: float, narrow: bool
    ) -> Errors:
        assert isinstance(reference, HostReference) and self.made
        if found.buffer.dtype in RANGES:  # Other values bring ties, and results that do not fit.
            is_ordinary = self.made.rule is Rule.ORDINARY
            return (
                self._compared(found, first_row, reference, 0, tolerance)
                if is_ordinary
                else Errors()
            )
        if errors := self._if_plainly_right(found, first_row, reference, 0):
            return errors
        result = (found.buffer, self.bench.read(found), first_row)
        return errors_under(self.made.rule, reference, *result, tolerance, narrow)

    def _errors(self, copy: int, program: Program, narrow: bool) -> dict[str, Errors]:
        errors, seconds_so_far = defaultdict[str, Errors](Errors), self.reference_seconds
        for rows in self._chunks():
            for output in self._outputs:
                found = output.view(copy)
                found = found if len(rows) == self._outputs[0].buffer.shape[0] else found.rows(rows)
                what = (found, rows.start, self.reference(copy % 2, rows))
                usual = self.tolerance(output.buffer, program.accuracy)
                if self.made:
                    stated = usual if output.buffer.dtype in RANGES else program.tolerance or usual
                    chunk_errors = self._on_made_values(*what, stated or 0, narrow)
                else:
                    chunk_errors = self._compared(*what, copy % 2, usual)
                    if program.tolerance is not None and output.buffer.dtype not in RANGES:
                        by_stated = self._compared(*what, copy % 2, program.tolerance)
                        if by_stated.bad:
                            chunk_errors = by_stated
                        elif chunk_errors.bad:
                            chunk_errors = chunk_errors.excused()
                errors[output.buffer.name] += chunk_errors
        # Only the first pass is counted.
        self.reference_seconds = seconds_so_far or self.reference_seconds
        return errors

    def verdict(
        self,
        candidate: Candidate,
        program: Program,
        copies: Sequence[int] = (0,),
        narrow: bool = False,
    ) -> Verdict:
        """Judges the results of the calls on these copies. An output whose fingerprint was
        judged before is not compared again. `narrow` says that the candidate is known to be less
        precise."""
        if damage := self.bench.damage(program, candidate.build):
            self._draw()
            self._latest.clear()
            self._uploaded.clear()
            return Verdict(damage)
        output_prints = [self.bench.fingerprints(output)[1::2] for output in self._outputs]
        prints = {copy: tuple(each[copy % len(each)] for each in output_prints) for copy in copies}
        if candidate.kind == "floor":
            moved = self._moved
            whole = [
                i
                for i, output in enumerate(self._outputs)
                if output.buffer in moved and output.buffer.role is not Role.CACHE
            ]
            is_short = any(bits[i] for bits in prints.values() for i in whole)
            return Verdict("did not write all of its output" if is_short else "")

        total, reason = Errors(), ""
        for copy, bits in prints.items():
            key = (copy % 2, program.accuracy, program.tolerance, narrow, bits)
            if key not in self._known:
                self._known[key] = self._errors(copy, program, narrow)
            for name, errors in self._known[key].items():
                total += errors
                reason = reason or errors.reason(self.bench.operands[name].buffer.shape)
            if reason:
                if self.trial != self._operation.timed_trial:
                    reason = f"on {self.trial.name}, {reason}"
                break
        lost = ""
        if total.is_less_precise:
            times = f"{total.error_over_bound:.3g} times the bound"
            lost = f"less precise, at {times}: {total.worst}; {total.advice}"
        return Verdict(reason, total.max_abs_error, total.error_over_bound, lost)
