"""Where a worker starts a job: it opens the device, unless it has it open, and runs the job on it.

The imports are inside the functions, since a supervisor needs none of them and PyCUDA needs a
driver.
"""

from typing import TYPE_CHECKING, cast

from ridgepoint.measure.file_watch import FileWatch
from ridgepoint.measure.worker import Progress, Row
from ridgepoint.store.jobs import Check, Race, Roofs, Setting
from ridgepoint.store.keys import require_unedited
from ridgepoint.store.layout import Store

if TYPE_CHECKING:
    from ridgepoint.device.context import Context
    from ridgepoint.device.gpu import Gpu

_device: "Context | None" = None  # All jobs of one worker have the same setting and card.


def check_of(job: Check | Race | Roofs) -> Check | None:
    return job.check if isinstance(job, Race) else job if isinstance(job, Check) else None


def open_device(setting: Setting, store: Store, index: int) -> "Context":
    if setting.card.is_cpu:
        from ridgepoint.catalog import triton_interpreter
        from ridgepoint.device.cpu import Cpu

        triton_interpreter.turn_on()
        return Cpu(setting.card, store, setting.executor, setting.seed)
    from ridgepoint.device.gpu import Gpu
    from ridgepoint.device.probe import find_here

    is_declared = setting.card.multiprocessors == 0
    return Gpu(find_here(str(index))[0].card if is_declared else setting.card, store, index)


def _require_planned_functions(check: Check) -> None:
    from ridgepoint.catalog.loading import operation_of

    if planned := {c.variant: c.version for c in check.candidates if c.in_python}:
        for variant in operation_of(check).variants:
            now = variant.versions
            require_unedited(variant.name, planned.get(variant.name, now), now)


def _fresh_device(
    setting: Setting, store: Store, index: int, log: str, progress: Progress
) -> "Context":
    global _device
    if _device:
        _device.forget_all()
    else:
        (watch := FileWatch(progress.note_reads, store.root.parent, log)).start()
        progress.catch_up_on_reads = watch.catch_up
        _device = open_device(setting, store, index)
    return _device


def warm_up(
    job: Check | Race | Roofs, store: Store, index: int, log: str, progress: Progress
) -> None:
    """Does the slow first steps of a job that need none of its builds: it opens the card, and
    loads the operation."""
    from ridgepoint.catalog.loading import load_operation

    _fresh_device(job.setting, store, index, log, progress)
    if check := check_of(job):
        load_operation(check.operation).buffers(check.cases[0])


def run_task(
    job: Check | Race | Roofs, store: Store, index: int, log: str, progress: Progress
) -> list[Row] | None:
    device = _fresh_device(job.setting, store, index, log, progress)
    if isinstance(job, Roofs):
        from ridgepoint.measure.timing.roofs import run_roofs

        run_roofs(job, cast("Gpu", device), progress)
        return None
    from ridgepoint.measure.checking.check import run_check
    from ridgepoint.measure.timing.race import run_race

    _require_planned_functions(job.check if isinstance(job, Race) else job)
    if isinstance(job, Race):
        return run_race(job, cast("Gpu", device), store, progress)
    run_check(job, device, store, progress)
    return None
