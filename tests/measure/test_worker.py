from contextlib import closing
from functools import partial

import psutil
import pytest

from ridgepoint.errors import UserError
from ridgepoint.measure.worker import Supervisor
from ridgepoint.runner.job import _may_go_better
from support.tasks import careless, process_id, task, terminated


def supervise(task, timeout_s):
    with closing(Supervisor()) as supervisor:
        return supervisor.run(task, timeout_s)


def test_each_failure_is_a_row_and_the_rest_go_on():
    result, rows, _ = supervise(partial(task, ["raises", "fine", "segfaults", "hangs", "fine"]), 1)
    assert result == "finished"
    assert [(row["status"], row["reason"]) for row in rows] == [
        ("crashed", "division by zero"),
        ("ok", ""),
        ("crashed", "the worker process died: Segmentation fault"),
        ("timeout", "did not finish in 1 s"),
        ("ok", ""),
    ]


def test_a_failure_of_the_task_itself_is_blamed_on_nobody():
    with pytest.raises(UserError, match="no candidate did this"):
        supervise(careless, 1)


def test_a_worker_serves_until_a_task_kills_it():
    with closing(Supervisor()) as supervisor:
        first, second = (supervisor.run(process_id, 60)[0] for _ in range(2))
        supervisor.run(partial(task, ["segfaults"]), 60)
        third = supervisor.run(process_id, 60)[0]
    assert first == second != third
    assert not psutil.pid_exists(first) and not psutil.pid_exists(third)


@pytest.mark.parametrize(("signals", "status"), [(1, "ok"), (2, "crashed")])
def test_a_worker_that_is_told_to_end_starts_over_once(tmp_path, signals, status):
    _, (row,), _ = supervise(partial(terminated, tmp_path, signals), 60)
    assert row["status"] == status and _may_go_better({"reason": ""} | row) == (signals == 2)
