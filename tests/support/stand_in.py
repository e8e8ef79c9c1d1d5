"""The CPU executor posing as a card, so that a whole race can run without one.

Its times are made up: a call costs 100 µs, and a Matmul adds what `PENALTIES` says of its choice.
A graph makes its calls again, and a function can tell from STAND_IN_REPLAYS that it does.
"""

import os
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

from ridgepoint.catalog.floors import all_variants
from ridgepoint.catalog.loading import operation_of
from ridgepoint.device.base import numpy_type
from ridgepoint.device.cpu import Cpu
from ridgepoint.device.sensors import Reading
from ridgepoint.files import write_json
from ridgepoint.measure.timing.race import run_race
from ridgepoint.spec.launch import Columns, GemmEx, Matmul
from ridgepoint.spec.parameters import macros
from ridgepoint.spec.variant import LIBRARY_KINDS
from ridgepoint.store.jobs import Race
from support.lab import unsupervised

PENALTIES = {"a": [5, 9, 1], "w": [7, 2], "b": [3, 4, 8], "new_weights": [6, 2]}


def saved(penalty):
    return f"{penalty:0128x}"


class StandIn(Cpu):
    def __init__(self, lab):
        lab.cpu(0)
        super().__init__(
            replace(lab.card, l2_bytes=2048, multiprocessors=1), lab.store, lab.setting.executor, 0
        )
        self._penalty = 0
        self.sensors = SimpleNamespace(
            read=lambda with_power=True: Reading(1000, 2000, 650 if with_power else None, ""),
            card_is_shared=lambda: False,
            joules=lambda: None,
        )
        self.cublaslt = SimpleNamespace(
            offered=lambda step, views: [saved(penalty) for penalty in PENALTIES[step.w]],
            beyond_the_list=lambda step, views: [None, *map(saved, self.searchable.pop())],
            describe=lambda algorithm: {},
            Refusal=LookupError,
        )
        self.searchable = [[50], [9, 1, 4]]  # A second search would find something else.

    def side_by_side(self, beside, main):
        return lambda: (main(), beside())

    def timed_graph(self, untimed, timed, overlap):
        @patch.dict(os.environ, {"STAND_IN_REPLAYS": "1"})
        def run():
            for call in untimed:
                call()
            self._penalty = 0
            for call in timed:
                call()
            return 100 + self._penalty / len(timed)

        return SimpleNamespace(
            run=run, enqueue=lambda: None, close=lambda: None, calls=len(timed), overlaps=False
        )

    def bind(self, step, build, views, chained):
        if isinstance(step, GemmEx):
            step = Matmul(step.x, step.w, step.y, "", layout=step.layout, algorithm=saved(7))
        if not isinstance(step, Matmul):
            return super().bind(step, build, views, chained)

        def read(operand):
            if isinstance(operand, Columns):
                return read(operand.buffer)[:, operand.first : operand.first + operand.count]
            buffer = views[operand].buffer
            raw = self.download(views[operand].address, buffer.nbytes)
            return raw.view(numpy_type(buffer.dtype)).reshape(buffer.shape).astype(np.float32)

        def call():
            x, w = (
                read(name).T if letter == "t" else read(name)
                for name, letter in zip((step.x, step.w), step.layout, strict=True)
            )
            y = step.alpha * (x @ w) + (read(step.addend) if step.addend else 0)
            stored = np.ascontiguousarray(y, numpy_type(views[step.y].buffer.dtype))
            self.upload(views[step.y].address, stored.view(np.uint8))
            self._penalty += int(step.algorithm, 16)

        return call


def _with_small_workspaces(variant):
    """The executor would take seconds to fingerprint a library's 128 MiB."""

    def program(*arguments):
        made = variant.program(*arguments)
        small = (replace(b, shape=(64,)) if "workspace" in b.name else b for b in made.buffers)
        return replace(made, buffers=tuple(small))

    return replace(variant, program=program) if variant.kind in LIBRARY_KINDS else variant


def race_rows(lab, planned, variants, modes, cache="cold"):
    """Checks and races the first candidate of each of these variants, libraries included."""
    (check,) = lab.plan(planned).experiments[0].checks
    operation = operation_of(check)
    defines, entered = macros(operation.options, check.cases[0].options), []
    for name in variants:
        candidate = next(c for c in check.candidates if c.variant == name)
        source = all_variants(operation)[name].source
        build = candidate.build or (source and lab.build(source, defines=defines))
        entered.append(replace(candidate, skipped="", build=build))
    tools = {
        "scrub": lab.build("harness/floor_vector.cu"),
        "activation": lab.build("harness/activation.cu"),
    }
    setting = replace(check.setting, tools=check.setting.tools | tools)
    check = replace(check, candidates=tuple(entered), setting=setting, reference_build=None)

    device, progress = StandIn(lab), unsupervised()
    lighter = operation.with_variants(map(_with_small_workspaces, operation.variants))
    with patch("ridgepoint.measure.programs.operation_of", lambda check: lighter):
        write_json(lab.store.measured("checks", check.key), {"rows": lab.check(check, device)})
        race = Race(check, check.key, tuple(modes), l2_multiple=3, budget_s=0, cache=cache)
        return run_race(race, device, lab.store, progress) + list(progress.settled.values())
