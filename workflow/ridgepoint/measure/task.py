"""Where a worker process starts: it opens the device and runs one job on it.

Imports wait until here, since the supervisor needs none of them and PyCUDA's needs a driver.
"""

from ridgepoint.measure.worker import Progress, Row
from ridgepoint.plan.jobs import Check, Race, Roofs
from ridgepoint.plan.store import Store


def run_task(
    job: Check | Race | Roofs, store: Store, index: int, progress: Progress
) -> list[Row] | None:
    from ridgepoint.measure.check import run_check

    setting = job.check.setting if isinstance(job, Race) else job.setting
    if isinstance(job, Check) and setting.card.is_cpu:
        from ridgepoint.device.cpu import Cpu

        run_check(job, Cpu(setting.card, store, setting.executor, setting.seed), store, progress)
        return None

    from ridgepoint.device.gpu import Gpu
    from ridgepoint.measure.race import run_race
    from ridgepoint.measure.roofs import run_roofs

    gpu = Gpu(setting.card, store, index)
    if isinstance(job, Race):
        return run_race(job, gpu, store, progress)
    if isinstance(job, Check):
        run_check(job, gpu, store, progress)
    else:
        run_roofs(job, gpu, progress)
    return None
