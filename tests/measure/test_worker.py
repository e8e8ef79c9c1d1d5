from functools import partial

import pytest

from ridgepoint.errors import UserError
from ridgepoint.measure.worker import supervise
from support.tasks import careless, task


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
