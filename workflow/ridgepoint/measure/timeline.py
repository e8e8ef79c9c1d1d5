"""Runs one call of a build that has the marks of `timeline.cuh` turned on, and reads them back."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from ridgepoint.device.base import Call, View, Views, in_turn
from ridgepoint.device.context import Context
from ridgepoint.measure.bench import Bench
from ridgepoint.measure.programs import Runnable
from ridgepoint.measure.single_call import ready_calls
from ridgepoint.measure.task import open_device
from ridgepoint.measure.timing.timer import Timer
from ridgepoint.measure.worker import Progress, Row
from ridgepoint.spec.buffers import Buffer, Role
from ridgepoint.spec.launch import Launch, ToSymbol, ceil_div
from ridgepoint.store.jobs import Build, Check
from ridgepoint.store.layout import Store

if TYPE_CHECKING:
    from ridgepoint.device.gpu import Gpu

HEADER, MACRO, SYMBOL = "timeline.cuh", "RIDGEPOINT_TIMELINE", "ridgepoint_timeline"
MOST_WARPS, MOST_MARKS, MOST_RECORDS = 1 << 14, 2048, 1 << 20
WARM_UP_CALLS = 3

_MARK = np.dtype([("name", "S24"), ("cycles", "i8")])
_HEAD = [
    ("start", _MARK),
    *((name, "i8") for name in ("start_ns", "end_ns", "end_cycles", "count")),
]
_LOG = np.dtype([("records", "u8"), ("warps", "u4"), ("marks_a_warp", "u4")])


def spans_in(tracks: NDArray[Any], warps_a_block: int) -> Iterator[Row]:
    """The nanosecond clock places each track, and the cycles place its marks. The rate between the
    two comes from all tracks together, since one may last only a few steps of the former."""
    (warps,) = np.nonzero(tracks["end_cycles"])
    if not len(used := tracks[warps]):
        return
    ns, cycles = used["end_ns"] - used["start_ns"], used["end_cycles"] - used["start"]["cycles"]
    ns_a_cycle, first_ns = ns.sum() / max(1, cycles.sum()), used["start_ns"].min()
    for warp, track in zip(warps, used, strict=True):
        marks = track["marks"][: track["count"]]
        names = [name.decode(errors="replace") for name in marks["name"]] or ["unmarked"]
        if track["count"] > len(marks):
            names[-1] = "(too many marks)"
        edges = [
            *(marks["cycles"] if len(marks) else [track["start"]["cycles"]]),
            track["end_cycles"],
        ]
        # Lanes that have drifted apart write the same mark at different times.
        in_order = np.maximum.accumulate([track["start"]["cycles"], *edges])
        since_start_ns = (in_order[1:] - in_order[0]) * ns_a_cycle
        us = ((since_start_ns + (track["start_ns"] - first_ns)) / 1000).tolist()
        block, within = divmod(int(warp), warps_a_block)
        whose = {
            "role": track["start"]["name"].decode(errors="replace"),
            "block": block,
            "warp": within,
        }
        for name, start, end in zip(names, us, us[1:], strict=False):
            yield whose | {"span": name, "start_us": start, "end_us": end}


class _Log:
    """The records of one launch."""

    def __init__(self, device: Context, launch: Launch) -> None:
        self._device, self.launch = device, launch
        self._warps_a_block = ceil_div(math.prod(launch.block), 32)
        self.blocks = min(math.prod(launch.grid), MOST_WARPS // self._warps_a_block)
        warps = self.blocks * self._warps_a_block
        marks = min(MOST_MARKS, MOST_RECORDS // warps)
        self._track = np.dtype([*_HEAD, ("marks", _MARK, marks)])
        self._records = self._view("timeline", warps * self._track.itemsize)
        self._where = self._view("timeline's address", _LOG.itemsize)
        where = np.array([(self._records.address, warps, marks)], _LOG)
        device.upload(self._where.address, where.view(np.uint8))

    def _view(self, name: str, nbytes: int) -> View:
        return View(Buffer(name, (nbytes,), "u8", Role.OUTPUT), self._device.allocate(nbytes))

    def bind(self, build: str | None, views: Views) -> Call:
        views = {**views, **{view.buffer.name: view for view in (self._records, self._where)}}
        steps = (ToSymbol(SYMBOL, self._where.buffer.name), self.launch)
        return self._device.bind_all(steps, self.launch.build or build, views, False)

    def clear(self) -> None:
        self._device.fill(self._records.address, self._records.buffer.nbytes, 0)

    def spans(self) -> Iterator[Row]:
        raw = self._device.download(self._records.address, self._records.buffer.nbytes)
        return spans_in(raw.view(self._track), self._warps_a_block)


def _has_marks(store: Store, build: str | None) -> bool:
    return MACRO in store.load(Build, str(build)).defines


def _launches(bench: Bench, runnable: Runnable, sweep: Call) -> list[Row]:
    device, program, build = bench.device, runnable.program, runnable.candidate.build
    views, logs, calls = bench.views(program, build), [], []
    for step in program.steps:
        if isinstance(step, Launch) and _has_marks(device.store, step.build or build):
            logs.append(_Log(device, step))
            calls.append(logs[-1].bind(build, views))
        else:
            calls.append(device.bind_all([step], build, views, False))
    for _ in range(1 if device.card.is_cpu else 1 + WARM_UP_CALLS):
        bench.reset(program, build)
        for log in logs:
            log.clear()
        in_turn([sweep, *calls])()
    return [
        {"kernel": log.launch.kernel, "blocks": math.prod(log.launch.grid)}
        | {"logged_blocks": log.blocks, "spans": list(log.spans())}
        for log in logs
    ]


def record_timeline(job: Check, store: Store, index: int, progress: Progress) -> list[Row]:
    """A worker's task. Returns each launch of the call with its spans. On a card, L2 is cold."""
    if progress.settled:  # The call has crashed or hung.
        return []
    device = open_device(job.setting, store, index)
    sweeps = [] if device.card.is_cpu else Timer(cast("Gpu", device), job.setting, progress).sweep()
    for bench, runnable in ready_calls(job, device, store):
        with progress.blaming(runnable.row):
            return _launches(bench, runnable, in_turn(sweeps))
    return []
