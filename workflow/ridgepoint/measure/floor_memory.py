"""What earlier jobs found of a case's floors, which no edit to a kernel can change.

A floor that passed its check is not checked again. A race still times the floors' leaders, since
ratios come from one race, but leaves out the tunings that an earlier race found slower.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ridgepoint.measure.worker import Row
from ridgepoint.spec.case import Case
from ridgepoint.spec.operation import Operation
from ridgepoint.store.checked import read_checked, write_checked
from ridgepoint.store.jobs import Check, Race, plain
from ridgepoint.store.keys import key_of
from ridgepoint.store.layout import Store

SLOWER_FLOOR = "this tuning of the floor was slower in an earlier race"


@dataclass(frozen=True)
class FloorMemory:
    """Rows of floors, by id."""

    path: Path

    def recall(self) -> dict[str, Row]:
        return read_checked(self.path)

    def keep(self, rows: Iterable[Row]) -> None:
        by_id = {row["id"]: row for row in rows if row.get("kind") == "floor"}
        write_checked(self.path, by_id)


def floor_memory(job: Check | Race, operation: Operation, case: Case, store: Store) -> FloorMemory:
    check = job.check if isinstance(job, Race) else job
    method: Any = isinstance(job, Race) and (job.modes, job.l2_multiple, job.cache)
    floors = [candidate.key for candidate in check.candidates if candidate.kind == "floor"]
    buffers = (*operation.buffers(case), *operation.work(case, check.setting.seed).buffers)
    traffic = [(b.name, b.shape, b.dtype, b.role.name) for b in buffers]
    key = key_of(plain(check.setting), case.shape, case.options, floors, traffic, method)
    return FloorMemory(store.cache("floors") / f"{key}.json")
