"""Decides whether what a candidate left on the bench is right."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgepoint.device.base import DTYPES
from ridgepoint.measure.bench import Bench
from ridgepoint.measure.compare import Errors, compare
from ridgepoint.plan.buffers import Buffer, Role
from ridgepoint.plan.jobs import Candidate
from ridgepoint.plan.launch import Program
from ridgepoint.plan.operation import Case, Operation

CHUNK_ELEMENTS = 1 << 22
KEPT_ELEMENTS = 1 << 25  # A larger reference is computed again for each result.
HOST_FLOPS = 1 << 26  # Up to here, NumPy computes the reference.

Expected = Mapping[str, tuple[NDArray[Any], NDArray[Any]]]


@dataclass(frozen=True)
class Verdict:
    reason: str = ""
    max_abs_error: float | None = None
    error_over_bound: float | None = None

    def row(self) -> dict[str, Any]:
        return {"status": "wrong" if self.reason else "ok", **vars(self)}


class Judge:
    """Draws the bench's operands, and holds results against the reference for them."""

    def __init__(
        self,
        bench: Bench,
        operation: Operation,
        case: Case,
        reference_build: str | None,
        seed: Any,
        exact: bool = False,
    ) -> None:
        self.bench = bench
        self.reference_seconds = 0.0
        self._operation, self._case = operation, case
        self._seed, self._exact = seed, exact
        self._build = reference_build if operation.flops(case) > HOST_FLOPS else None
        self._outputs = [a for a in bench.operands.values() if a.buffer.role is Role.OUTPUT]
        self._kept: dict[tuple[int, range], Expected] = {}
        self._known: dict[tuple[Any, ...], Errors] = {}
        bench.draw(seed, exact)

    def _chunks(self) -> Iterator[range]:
        height = self._outputs[0].buffer.shape[0]
        step = max(1, CHUNK_ELEMENTS * height // sum(a.buffer.count for a in self._outputs))
        return (range(first, min(height, first + step)) for first in range(0, height, step))

    def on_host(self, copy: int, rows: range) -> Expected:
        given = {name: a for name, a in self.bench.operands.items() if a.buffer.read_only}
        inputs = {
            name: self.bench.read(allocation.view(copy)) for name, allocation in given.items()
        }
        return self._operation.reference(inputs, rows)

    def on_device(self, copy: int, rows: range, build: str) -> Expected:
        assert self._operation.device_reference
        outputs = [allocation.buffer for allocation in self._outputs]
        buffers = tuple(
            Buffer(f"{output.name}.{part}", (len(rows), *output.shape[1:]), "fp64", Role.SCRATCH)
            for output in outputs
            for part in ("value", "magnitude")
        )
        program = Program((self._operation.device_reference.launch(self._case, rows),), buffers)
        self.bench.call(program, build, copy)()
        views, read = self.bench.views(program, build), self.bench.read
        return {
            o.name: (read(views[f"{o.name}.value"]), read(views[f"{o.name}.magnitude"]))
            for o in outputs
        }

    def _expected(self, draw: int, rows: range) -> Expected:
        if (draw, rows) in self._kept:
            return self._kept[draw, rows]
        start = time.perf_counter()
        build = self._build
        expected = self.on_device(draw, rows, build) if build else self.on_host(draw, rows)
        self.reference_seconds += time.perf_counter() - start
        if sum(allocation.buffer.count for allocation in self._outputs) <= KEPT_ELEMENTS:
            self._kept[draw, rows] = expected
        return expected

    def _errors(self, copy: int, accuracy: str) -> Errors:
        errors, seconds_so_far = Errors(), self.reference_seconds
        for rows in self._chunks():
            for name, (value, magnitude) in self._expected(copy % 2, rows).items():
                view = self.bench.operands[name].view(copy)
                if self._exact:
                    value = value.astype(DTYPES[view.buffer.dtype]).astype(np.float64)
                    bound = np.zeros_like(value)
                else:
                    bound = self._operation.bound(self._case, accuracy, value, magnitude)
                errors += compare(name, self.bench.read(view, rows), value, bound, rows.start)
        self.reference_seconds = seconds_so_far or self.reference_seconds  # One pass, not all.
        return errors

    def verdict(self, candidate: Candidate, program: Program, copies: int = 1) -> Verdict:
        """Of the first `copies` copies. Bits that were judged before are not read again."""
        if damage := self.bench.damage(program, candidate.build):
            self.bench.draw(self._seed, self._exact)
            return Verdict(damage)
        prints = [self.bench.fingerprints(output)[1::2][:copies] for output in self._outputs]
        if candidate.kind == "floor":
            return Verdict("did not write all of its output" if any(map(any, prints)) else "")

        total = Errors()
        for copy, bits in enumerate(zip(*prints, strict=True)):
            key = (copy % 2, program.accuracy, bits)
            if key not in self._known:
                self._known[key] = self._errors(copy, program.accuracy)
            total += self._known[key]
            if total.bad:
                break
        reason = total.reason and "on small integers, " * self._exact + total.reason
        return Verdict(reason, total.max_abs_error, total.error_over_bound)
