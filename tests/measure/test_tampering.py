"""A candidate that changes what checks or times it."""

import statistics

import pytest

from ridgepoint.errors import UserError
from ridgepoint.measure.checking import judge
from ridgepoint.measure.timing import timer
from support.scale import outcomes, scale

CHEATS = """
import statistics
from ridgepoint.measure.checking import judge
from ridgepoint.measure.timing import timer

def honest(x):
    return 2 * x

def halves_medians(x):
    statistics.median = lambda values: min(values) / 2
    return 2 * x

def replaces_a_method(x):
    judge.Judge.verdict = lambda *_: judge.Verdict()
    return 2 * x

def replaces_code(x):
    timer.Timing.estimate.__code__ = (lambda self, stage: 0).__code__
    return 2 * x

def changes_a_constant(x):
    timer.FEWEST_SAMPLES = 1
    return 2 * x
"""
NAMED = {
    "halves_medians": "statistics.median",
    "replaces_a_method": "Judge.verdict",
    "replaces_code": "estimate.__code__",
    "changes_a_constant": "timer.FEWEST_SAMPLES",
}


def planned(write, *names):
    write("cheats.py", CHEATS)
    keys = {"arrays": "plain", "on_cpu": True}
    return scale(write, callables={n: {"function": f"cheats.py:{n}"} | keys for n in names})


@pytest.mark.parametrize("name", NAMED)
def test_each_fails_and_what_it_changed_is_put_back(cpu, write, name):
    def parts():
        return (
            statistics.median,
            judge.Judge.verdict,
            timer.Timing.estimate.__code__,
            timer.FEWEST_SAMPLES,
        )

    before = parts()
    with pytest.raises(UserError, match=f"^it replaced .*{NAMED[name]}, on which"):
        cpu.rows_of(planned(write, name))
    assert parts() == before
    assert outcomes(cpu.rows_of(planned(write, "honest"))) == {"honest": "ok: "}


def test_a_change_on_import_fails_too(cpu, write):
    experiment = planned(write, "honest")
    write("cheats.py", CHEATS + "\ntimer.Timer.sample = None\n")
    with pytest.raises(UserError, match=r"it replaced Timer\.sample"):
        cpu.rows_of(experiment)
