import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ridgepoint.cli.timeline import with_marks
from ridgepoint.errors import UserError
from ridgepoint.measure import timeline
from ridgepoint.runner.study import open_study
from ridgepoint.store.jobs import row_id
from support.lab import experiment, unsupervised
from support.scale import KERNEL, LAUNCH, OPERATION, scale

MARKED = """
#include <timeline.cuh>
__global__ void twice(const float* x, float* y, int n) {
  timeline::Track track("a role with 23 letters.");
  track.mark("=load");
  const float value = x[blockIdx.x * n + threadIdx.x];
  for (int i = 0; i <= blockIdx.x; ++i) {
    track.mark("store");
    y[blockIdx.x * n + threadIdx.x] = 2 * value;
  }
}
"""


def alone(lab, planned, variant):
    (check,) = lab.plan(planned).experiments[0].checks
    candidate = next(c for c in check.candidates if c.variant == variant)
    check = replace(check, candidates=(candidate,), reference_build=None)
    for name in check.builds:
        lab.compiled(name)
    assert lab.device
    return check


def launches_of(lab, planned, variant):
    check = with_marks(alone(lab, planned, variant), lab.store)
    return timeline.record_timeline(check, lab.store, 0, unsupervised())


def test_marks_that_are_off_change_no_instruction(cpu):
    bare = re.sub(r".*(timeline|track).*", "", MARKED)
    assert cpu.sass(cpu.build_text(MARKED)) == cpu.sass(cpu.build_text(bare))


def test_a_users_marks_come_back_for_every_warp(lab, write, monkeypatch):
    write("mine.cu", MARKED)
    monkeypatch.setattr(timeline, "MOST_MARKS", 3)
    monkeypatch.setattr(timeline, "MOST_WARPS", 7)
    (launch,) = launches_of(lab, scale(write, shapes="4x40", kernels={"mine": LAUNCH}), "mine")
    spans = pd.DataFrame(launch["spans"])
    assert (launch["blocks"], launch["logged_blocks"]) == (4, 3)
    assert set(spans["role"]) == {"a role with 23 letters."} and set(spans["warp"]) == {0, 1}
    assert spans.query("warp == 1").groupby("block")["span"].agg(" ".join).tolist() == [
        *("=load store", "=load store store", "=load store (too many marks)")
    ]
    assert (spans["end_us"] >= spans["start_us"]).all() and spans["end_us"].max() > 0


def test_tracks_are_placed_by_the_common_clock_and_marks_by_cycles():
    tracks = np.zeros(3, [*timeline._HEAD, ("marks", timeline._MARK, 2)])
    tracks[0] = ((b"a", 1000), 5000, 7000, 5000, 2, [(b"x", 1000), (b"y", 2000)])
    tracks[2] = ((b"b", 90000), 6000, 7000, 92000, 1, [(b"z", 91000), (b"", 0)])
    assert [tuple(span.values()) for span in timeline.spans_in(tracks, 2)] == [
        *(("a", 0, 0, "x", 0, 0.5), ("a", 0, 0, "y", 0.5, 2), ("b", 1, 0, "z", 1.5, 2))
    ]


def test_a_row_without_marks_is_a_sentence(cpu, write):
    write("mine.cu", KERNEL)
    with pytest.raises(UserError, match=r"mine.cu has no marks: include <timeline.cuh>"):
        with_marks(alone(cpu, scale(write, kernels={"mine": LAUNCH}), "mine"), cpu.store)
    with pytest.raises(UserError, match="has no timeline"):
        with_marks(alone(cpu, experiment(), "cublaslt"), cpu.store)


@pytest.mark.slow
def test_our_gemm_shows_its_three_roles(lab):
    tuning = {"schedule": "stream_k", "tile_m": 16, "tile_n": 64}
    planned = experiment((16, 192, 1024), variants={"tma_wgmma": tuning})
    (launch,) = launches_of(lab, planned, "tma_wgmma")
    spans = pd.DataFrame(launch["spans"]).groupby("role")["span"].agg(set)
    assert set(spans.index) == {"consumer", "weights producer", "x producer"}
    assert {"first stage", "main loop", "reduce", "store"} <= spans["consumer"]


@pytest.mark.slow
def test_one_command_draws_it(project, cpu, monkeypatch):
    project.borrow_builds(cpu)
    project.append("scale/operation.py", OPERATION)
    project.append("mine.cu", MARKED)
    project.configure(
        {"name": "t", "operation": "scale", "shapes": "4x40", "kernels": {"mine": LAUNCH}},
        device="cpu",
    )
    monkeypatch.chdir(project.root)
    (check,) = open_study((), {}).run.experiments[0].checks
    row = row_id("t", check.cases[0], next(c for c in check.candidates if c.variant == "mine"))
    assert re.search(r"letters\. +store +2\.5 ", project.ridgepoint("timeline", row))
    folder = project.results() / "timelines" / row
    assert "=load" in (folder / "timeline.svg").read_text()
    assert json.dumps("'=load") in (folder / "spans.csv").read_text()
