"""Decides whether what a candidate left on the bench is right."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from ridgepoint.build.symbols import with_symbols
from ridgepoint.device.base import View
from ridgepoint.errors import UserError
from ridgepoint.files import read_json
from ridgepoint.measure.bench import Bench
from ridgepoint.measure.compare import Comparison, Errors
from ridgepoint.spec.buffers import Buffer, Role, Trial
from ridgepoint.spec.case import Case
from ridgepoint.spec.launch import Program
from ridgepoint.spec.operation import Operation
from ridgepoint.spec.reference import REFERENCE_PARTS, DeviceReference
from ridgepoint.store.jobs import Candidate
from ridgepoint.store.keys import key_of

CHUNK_ELEMENTS = 1 << 25  # A larger reference is computed in chunks, and again for each result.
HOST_FLOPS = 1 << 26  # Up to here, NumPy computes the reference.


@dataclass(frozen=True)
class Verdict:
    reason: str = ""
    max_abs_error: float | None = None
    error_over_bound: float | None = None

    def row(self) -> dict[str, Any]:
        return {"status": "wrong" if self.reason else "ok", **vars(self)}


class Judge:
    """Draws a bench's operands, and compares results with the reference for those operands."""

    def __init__(
        self,
        bench: Bench,
        operation: Operation,
        case: Case,
        reference_build: str | None,
        seed: Any,
        trial: Trial | None = None,
    ) -> None:
        self.bench, self.trial = bench, trial or operation.timed_trial
        self.reference_seconds = 0.0
        self._operation, self._case, self._seed = operation, case, seed
        is_large = reference_build and operation.work(case).flops > HOST_FLOPS
        self._build = reference_build if is_large else None
        self._outputs = [a for a in bench.operands.values() if a.buffer.is_result]
        self._latest: dict[int, tuple[range, Mapping[str, Any]]] = {}  # For each of the two draws.
        self._known: dict[tuple[Any, ...], dict[str, Errors]] = {}
        self._draw()

    def _draw(self) -> None:
        entropy = int(key_of(self._seed, self.trial.name), 16)
        draws = range(min(2, self.bench.copies))
        given = [self._operation.given_inputs(self._case, self.trial, [entropy, i]) for i in draws]
        self.bench.draw(self._seed, self.trial, given)
        self._latest.clear()

    def _chunks(self) -> Iterator[range]:
        height = self._outputs[0].buffer.shape[0]
        if any(a.buffer.shape[0] != height for a in self._outputs):
            return iter([range(height)])  # They share no rows, so each is taken whole.
        step = max(1, CHUNK_ELEMENTS * height // sum(a.buffer.count for a in self._outputs))
        return (range(first, min(height, first + step)) for first in range(0, height, step))

    def _as_drawn(self, draw: int) -> dict[str, View]:
        return {n: a.view(draw) for n, a in (self.bench.operands | self.bench.starts).items()}

    def on_host(self, draw: int, rows: range) -> Mapping[str, tuple[NDArray[Any], NDArray[Any]]]:
        given = self._as_drawn(draw).items()
        inputs = {name: self.bench.read(view) for name, view in given if view.buffer.read_only}
        return self._operation.expected(self._case, inputs, rows)

    def on_device(self, draw: int, rows: range, build: str) -> Mapping[str, tuple[View, ...]]:
        assert isinstance(self._operation.device_reference, DeviceReference)
        outputs = [allocation.buffer for allocation in self._outputs]
        buffers = {
            f"{o.name}_{part}": Buffer(
                f"{o.name}_{part} {draw}", (len(rows), *o.shape[1:]), "fp64", Role.SCRATCH
            )
            for o in outputs
            for part in REFERENCE_PARTS
        }
        held = self.bench.views(Program((), tuple(buffers.values())), build)
        views = self._as_drawn(draw) | {name: held[buffer.name] for name, buffer in buffers.items()}
        launch = self._operation.device_reference.launch(self._case, rows)
        built = read_json(self.bench.device.store.build(build))
        if built["status"] != "ok":
            raise UserError(f"The device reference does not compile: {built['reason']}")
        (linked,) = with_symbols(Program((launch,)), built["names"], or_the_only=True).steps
        self.bench.device.bind(linked, build, views, False)()
        self.bench.device.synchronize()
        return {
            o.name: tuple(views[f"{o.name}_{part}"] for part in REFERENCE_PARTS) for o in outputs
        }

    def _expected(self, draw: int, rows: range) -> Mapping[str, Any]:
        if draw not in self._latest or self._latest[draw][0] != rows:
            start, build = time.perf_counter(), self._build
            expected = self.on_device(draw, rows, build) if build else self.on_host(draw, rows)
            self.reference_seconds += time.perf_counter() - start
            self._latest[draw] = rows, expected
        return self._latest[draw][1]

    def _errors(self, copy: int, accuracy: str) -> dict[str, Errors]:
        errors, seconds_so_far = defaultdict[str, Errors](Errors), self.reference_seconds
        for rows in self._chunks():
            for name, parts in self._expected(copy % 2, rows).items():
                found = self.bench.operands[name].view(copy)
                share = self._operation.tolerance_of(found.buffer, self._case, accuracy)
                found = found if len(rows) == self._outputs[0].buffer.shape[0] else found.rows(rows)
                comparison = Comparison(
                    self.bench, found, rows.start, None if self.trial.exact else share
                )
                errors[name] += (
                    comparison.on_device(*parts) if self._build else comparison.on_host(*parts)
                )
        self.reference_seconds = seconds_so_far or self.reference_seconds  # One pass, not all.
        return errors

    def verdict(self, candidate: Candidate, program: Program, copies: int = 1) -> Verdict:
        """Judges the first `copies` copies. An output whose fingerprint was judged before is not
        compared again."""
        if damage := self.bench.damage(program, candidate.build):
            self._draw()
            return Verdict(damage)
        prints = [self.bench.fingerprints(output)[1::2][:copies] for output in self._outputs]
        if candidate.kind == "floor":
            return Verdict("did not write all of its output" if any(map(any, prints)) else "")

        total, reason = Errors(), ""
        for copy, bits in enumerate(zip(*prints, strict=True)):
            key = (copy % 2, program.accuracy, bits)
            if key not in self._known:
                self._known[key] = self._errors(copy, program.accuracy)
            for name, errors in self._known[key].items():
                total += errors
                reason = reason or errors.reason(self.bench.operands[name].buffer.shape)
            if reason:
                if self.trial != self._operation.timed_trial:
                    reason = f"on {self.trial.name}, {reason}"
                break
        return Verdict(reason, total.max_abs_error, total.error_over_bound)
