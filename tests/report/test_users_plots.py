"""The plots of a user's operation and function, raced on a stand-in for the card."""

import json
from dataclasses import replace

import pandas as pd
import pytest

from ridgepoint.files import project_root
from ridgepoint.measure.timing import rotation
from ridgepoint.measure.timing import timer as timing
from ridgepoint.report.plot import Plot
from ridgepoint.report.render import draw_plots
from ridgepoint.report.source import read_measurements
from ridgepoint.store.jobs import Race
from ridgepoint.tables.aggregate import timing_rows
from ridgepoint.tables.ratios import read_timings
from ridgepoint.tables.schema import write_table
from support.scale import OPERATION
from support.stand_in import race_rows
from tools.figures import RECORDING

pytestmark = pytest.mark.slow


@pytest.fixture
def raced(cpu, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setattr(timing, "SAMPLE_US", 200)
    monkeypatch.setattr(rotation, "MOST_COPIES", 2)

    def raced(operation, shape, variant, **keys):
        planned = {"name": "mine", "operation": str(operation), "shapes": [shape], **keys}
        rows = race_rows(cpu, planned, [variant, "floor_vector"], ["serial"])
        (jobs,) = cpu.plan(planned).experiments
        timings = timing_rows(jobs, Race(jobs.checks[0], "", ("serial",), 3, 0), rows, {})
        write_table(tmp_path / "timings.parquet", timings, {}, list(shape))
        return read_timings(tmp_path)[0]

    return raced


@pytest.fixture
def plots_of(tmp_path, monkeypatch):
    found = {}
    monkeypatch.setattr(Plot, "save", lambda self, stem, *_: found.update({stem.name: self}))

    def plots_of(timings):
        run = replace(read_measurements(project_root() / RECORDING), timings=timings)
        draw_plots(run, tmp_path, {"mine": timings["operation"].iloc[0]})
        return found

    return plots_of


def test_an_attentions_bandwidth_counts_only_the_filled_part_of_its_caches(raced, plots_of):
    example = project_root() / "examples/decode_attention"
    timings = raced(example, {"B": 8, "H": 1, "S": 64, "D": 32}, "online_softmax")
    (own,) = timings.query("kind == 'own'").to_dict("records")
    keys = own["flops"] / (4 * 32)
    assert 8 < keys < 0.8 * 8 * 64 and own["bytes"] == 2 * 64 * keys + 8 * (2 * 64 + 4)
    bars = [bar.get_width() for bar in plots_of(timings)["bandwidth-mine"].panels[0].patches]
    assert pytest.approx(own["bytes"] / own["time_us"] / 1000) in bars


def test_a_function_entered_as_ones_own_gets_its_tuning_plot(raced, write, plots_of):
    write("scale/operation.py", OPERATION)
    write("mine.py", "def twice(x, y, num_warps):\n    y[:] = 2 * x\n")
    function = {"function": "mine.py:twice", "arrays": "torch", "on_cpu": True, "kind": "own"}
    callables = {"twice": function | {"parameters": {"num_warps": [2, 16]}}}
    timings = raced("scale", {"M": 2, "N": 40}, "twice", callables=callables)
    own = timings.query("kind == 'own'")
    other = own.assign(params=json.dumps({"num_warps": 32}), time_us=2 * own["time_us"])
    plots = plots_of(pd.concat([timings, other], ignore_index=True))
    (line,) = plots["time-mine-twice-num_warps"].panels[0].lines
    assert list(line.get_ydata()) == [*own["time_us"], *other["time_us"]]
