"""Runs checks, races and roofs, and holds a card and a worker from one to the next where it can."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from ridgepoint.device.probe import FoundDevice
from ridgepoint.files import read_json, write_json
from ridgepoint.measure import open_log
from ridgepoint.measure.task import check_of, run_task, warm_up
from ridgepoint.measure.worker import Row, Start, Supervisor
from ridgepoint.runner.cards import claimed
from ridgepoint.store.jobs import Build, Check, Race, Roofs, plain
from ridgepoint.store.keys import key_of, operation_key, require_unedited
from ridgepoint.store.layout import Store
from ridgepoint.store.provenance import made_now
from ridgepoint.store.reads import MODULE, Reads, state_of

Job = Check | Race | Roofs
KINDS: dict[str, type[Job]] = {"checks": Check, "races": Race, "roofs": Roofs}


def _builds_of(job: Job) -> list[str]:
    if isinstance(job, Roofs):
        return [*job.builds.values(), *job.setting.tools.values()]
    return (job.check if isinstance(job, Race) else job).builds


def _all_reads(job: Job, workers_reads: Reads, store: Store) -> Reads:
    """What the job's workers and its builds read. The versions of installed packages count only
    where a Python function takes part."""
    files = {name: state for name, state in workers_reads.items() if not name.startswith(MODULE)}
    # A file that came or went during the job is a library's cache or a temporary file.
    reads = {
        name: state
        for name, state in files.items()
        if name.endswith(".py") or (state is None) == (state_of(name) is None)
    }
    if (check := check_of(job)) and check.functions:
        reads |= {name: state_of(name) for name in workers_reads if name.startswith(MODULE)}
    for build in _builds_of(job):
        reads |= read_json(store.build(build))["reads"]
    return reads


def _leaves_no_trace(job: Job, rows: list[Row], store: Store) -> bool:
    """Whether the worker is as good as new. A user's Python functions and host launchers keep
    state that cannot be reset, and a kernel that failed may have written anywhere. The CPU
    executor has no context to save, and cannot unload its kernels."""
    check, builds = check_of(job), (store.load(Build, name) for name in _builds_of(job))
    return not (
        job.setting.card.is_cpu
        or (check and any(function.declared for function in check.functions))
        or any(row["status"] not in ("ok", "skipped") for row in rows)
        or any(build.launchers and build.source.startswith("./") for build in builds)
    )


class Station:
    """A worker serves the jobs of one operation only, since all that it has imported counts as
    read by each. While it lives, so does the claim on its card: an idle context would make another
    run's race `shared_card`. A station that is given its `card` claims none."""

    def __init__(self, start: Start = "spawn", card: FoundDevice | None = None) -> None:
        self._supervisor, self._given = Supervisor(start), card
        self._claim, self._card, self._purpose = ExitStack(), card, ""
        self._start, self._log = start, ""

    def _start_an_open_log(self) -> None:
        """For a worker that runs a user's Python. One that is forked has only the libraries of this
        process."""
        descriptor = os.memfd_create("open log")
        self._claim.callback(os.close, descriptor)
        self._log = open_log.path_for_others(descriptor)
        if not open_log.is_preloaded():
            self._supervisor.start = "spawn"
        before = os.environ.get("LD_PRELOAD", "")
        os.environ.update(open_log.preloading())
        self._claim.callback(os.environ.update, LD_PRELOAD=before)

    def _fit_for(self, job: Job, cards: str) -> FoundDevice:
        """Ends a worker that may not take this job, and returns the card."""
        check = check_of(job)
        is_users = bool(check and check.runs_users_python)
        checked_operation = check and (check.operation, check.operation_key)
        purpose = key_of(plain(job.setting), checked_operation, is_users)
        if purpose != self._purpose:
            self.close()
        self._purpose = purpose
        self._card = self._card or self._claim.enter_context(claimed(job.setting, cards))
        if is_users and not self._log:
            self._start_an_open_log()
        return self._card

    def get_ready(self, store: Store, job: Job, cards: str) -> Callable[[], bool]:
        """Lets a worker open the card for this job, whose builds need not be there yet. Call the
        returned function before `measure`: it waits, and says whether that went well."""
        index = self._fit_for(job, cards).index
        return self._supervisor.start_early(partial(warm_up, job, store, index, self._log))

    def measure(self, store: Store, stage: str, key: str, timeout_s: float, cards: str) -> None:
        job, may_stay = store.load(KINDS[stage], key), False
        try:
            card = self._fit_for(job, cards)
            task = partial(run_task, job, store, card.index, self._log)
            returned, settled, reads = self._supervisor.run(task, timeout_s)
            rows = (returned or []) + settled
            may_stay = _leaves_no_trace(job, rows, store)
        finally:
            if not may_stay:
                self.close()
        if check := check_of(job):
            require_unedited(check.operation, check.operation_key, operation_key(check.operation))
        result = {"rows": rows, "card": plain(card.card), "gpu": card.uuid}
        result |= {"reads": _all_reads(job, reads, store), "files": {}}
        write_json(store.measured(stage, key), result | made_now())

    def close(self) -> None:
        """Ends the worker, and then gives up the card."""
        self._supervisor.close()
        self._claim.close()
        self._card, self._supervisor.start, self._log = self._given, self._start, ""
