"""Where a worker process starts: it opens the device and runs one job on it.

The imports are inside the functions, since the supervisor needs none of them and PyCUDA needs a
driver.
"""

from typing import TYPE_CHECKING, cast

from ridgepoint.measure.file_watch import FileWatch
from ridgepoint.measure.worker import Progress, Row
from ridgepoint.store.jobs import Check, Race, Roofs, Setting
from ridgepoint.store.layout import Store

if TYPE_CHECKING:
    from ridgepoint.device.context import Context
    from ridgepoint.device.gpu import Gpu


def open_device(setting: Setting, store: Store, index: int) -> "Context":
    if setting.card.is_cpu:
        from ridgepoint.device.cpu import Cpu

        return Cpu(setting.card, store, setting.executor, setting.seed)
    from ridgepoint.device.gpu import Gpu
    from ridgepoint.device.probe import find_here

    is_declared = setting.card.multiprocessors == 0
    return Gpu(find_here(str(index))[0].card if is_declared else setting.card, store, index)


def run_task(
    job: Check | Race | Roofs, store: Store, index: int, progress: Progress
) -> list[Row] | None:
    FileWatch(progress.note_reads, store.root.parent).start()
    from ridgepoint.measure.check import run_check
    from ridgepoint.measure.race import run_race

    device = open_device(job.check.setting if isinstance(job, Race) else job.setting, store, index)
    if isinstance(job, Race):
        return run_race(job, cast("Gpu", device), store, progress)
    if isinstance(job, Check):
        run_check(job, device, store, progress)
    else:
        from ridgepoint.measure.roofs import run_roofs

        run_roofs(job, cast("Gpu", device), progress)
    return None
