"""Whole races, on a stand-in for the card and on the card."""

import subprocess
import sys

import pytest

from ridgepoint.catalog.loading import load_operation
from ridgepoint.files import write_json
from ridgepoint.measure.checking import check
from ridgepoint.measure.checking.notes import with_notes
from ridgepoint.measure.timing import race, rotation, sustained
from ridgepoint.measure.timing import timer as timing
from ridgepoint.tables.rank import MODES
from support.lab import experiment, unsupervised
from support.stand_in import StandIn, race_rows


@pytest.fixture(autouse=True)
def short_samples(monkeypatch):
    monkeypatch.setattr(timing, "SAMPLE_US", 200)
    monkeypatch.setattr(rotation, "MOST_COPIES", 4)
    monkeypatch.setattr(race, "TUNING_BUDGET_S", 0)
    for name, seconds in {"FIRST_WARM_UP_S": 0, "MEASURED_S": 0, "WINDOW_S": 1e-6}.items():
        monkeypatch.setattr(sustained, name, seconds)


def in_place(cpu, modes):
    planned = experiment(
        (1, 2, 333), load_operation("cross_entropy"), variants={"three_passes": {"block_size": 32}}
    )
    return race_rows(cpu, planned, ["three_passes"], modes)


def test_every_timed_call_of_an_operation_in_place_gets_fresh_operands(cpu):
    """The check after timing would fail on a copy that had served twice."""
    rows = {row.get("mode"): row for row in in_place(cpu, MODES)}
    assert [row["reason"] for row in rows.values()] == [""] * len(MODES)
    assert (rows["serial"]["calls_per_sample"], rows["serial"]["copies"]) == (3, 3 + 3)
    assert rows["warm"]["calls_per_sample"] == rows["warm"]["copies"] == 1


def test_without_spare_copies_that_check_does_fail(cpu, monkeypatch):
    monkeypatch.setattr(race, "rotation_for", lambda *_: rotation.Rotation(3, 4, 3))
    (row,) = in_place(cpu, ["serial"])
    assert row["reason"].startswith("after timing")


@pytest.mark.parametrize("options", [{"alpha": 0.3}, {"dtype": "fp32", "layout": "nn"}])
def test_a_peer_of_several_calls_gets_the_best_algorithm_for_each(cpu, options):
    planned = experiment((3, 21, 40, 5), load_operation("lora"), options=options)
    peers = [f"cublaslt_{name}" for name in ("side_stream", "concatenated", "merged")]
    rows = race_rows(cpu, planned, peers, ["serial"])
    assert [(row["params"]["choice"], row["time_us"]) for row in rows] == [
        *((0, 115), ("2,1,0", 106)),
        *((0, 109), ("1,0", 105)),
        *((0, 106), (1, 102)),
    ]
    # With this alpha there is no exact trial, and bf16's bound alone is over a per cent.
    weak = "the check would pass an error of 1% in most elements of y"
    assert {row["reason"] for row in rows} == {weak if "alpha" in options else ""}


def test_a_race_times_what_its_check_found_in_a_search_and_sustains_only_leaders(cpu):
    planned = experiment((3, 8, 8, 1), load_operation("gemm"), peers=["cublas", "cublaslt_search"])
    rows = race_rows(cpu, planned, ["cublas", "cublaslt_search"], ["serial", "sustained"])
    assert [row.get("time_us") for row in rows] == [107, 107, 101, 101, 104, 104, 109, None]
    assert [int(row["algorithms"], 16) for row in rows[2::2]] == [1, 4, 9]
    assert (rows[-1]["mode"], rows[-1]["status"]) == ("sustained", "skipped")


def on_the_card(gpu, **keys):
    planned = experiment((16, 4096, 4096), peers=["cublaslt"], modes="serial", **keys)
    (jobs,) = gpu.plan(planned, budget_s=0.5).experiments
    for job in (jobs.edge_check, *jobs.checks):
        write_json(gpu.store.measured("checks", job.key), {"rows": gpu.check(job)})
    return race.run_race(jobs.races[0], gpu.device, gpu.store, unsupervised())


@pytest.mark.gpu
def test_a_search_keeps_only_its_leader_where_the_others_have_a_fraction_of_its_blocks(gpu):
    sweep = {"schedule": "data_parallel", "cluster": "1x1", "blocks": [1, 2, 4, 8, 16]}
    rows = on_the_card(gpu, variants={"tma_wgmma": sweep}, search=4)
    own = sorted((row for row in rows if row["kind"] == "own"), key=lambda r: r["params"]["blocks"])
    assert ["dropped" in row["flags"] for row in own] == [True, True, True, False]
    assert [row["finalist"] for row in own] == [False, False, False, True]


@pytest.mark.gpu
def test_another_process_on_the_card_is_flagged(gpu):
    variants = {"tma_wgmma": {"stages": "auto"}}
    assert not any("shared_card" in row["flags"] for row in on_the_card(gpu, variants=variants))
    holder = [sys.executable, "-uc", "import pycuda.autoinit; print(); input()"]
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert other.stdout.readline()
        rows = on_the_card(gpu, variants=variants)
        other.communicate(b"\n")
    assert {"shared_card" in row["flags"] for row in rows} == {True}


@pytest.mark.parametrize(("cache", "distinct"), [("cold", {"x", "w", "y"}), ("resident", {"w"})])
def test_no_call_of_a_sample_shares_an_operand_that_is_to_be_cold(
    cpu, monkeypatch, cache, distinct
):
    seen, bind = [], StandIn.bind

    def watching(device, step, build, views, chained):
        if "w" in views and "naive" in (build or ""):
            seen.append({name: views[name].address for name in "xwy"})
        return bind(device, step, build, views, chained)

    monkeypatch.setattr(StandIn, "bind", watching)
    planned = experiment((3, 32, 64), variants={"naive": {"block_size": 32}})
    (row,) = race_rows(cpu, planned, ["naive"], ["serial"], cache)
    calls = seen[-row["copies"] :]
    assert (row["reason"], row["calls_per_sample"], len(calls)) == ("", 3, 3 + 3)
    counts = {name: len({call[name] for call in calls}) for name in "xwy"}
    assert counts == {name: 6 if name in distinct else 1 for name in "xwy"}


def test_a_resident_operand_in_place_is_fresh_for_each_call(cpu):
    planned = experiment((1, 2, 40), load_operation("cross_entropy"), variants=["three_passes"])
    (row,) = race_rows(cpu, planned, ["three_passes"], ["serial"], "resident")
    assert (row["reason"], row["calls_per_sample"], row["copies"]) == ("", 3, 4)


def test_only_a_sustained_time_has_a_power(cpu):
    rows = in_place(cpu, ["serial", "sustained"])
    assert {row["mode"]: row["power_w"] for row in rows} == {"serial": None, "sustained": 650}


def test_a_race_keeps_a_loss_of_precision_that_only_its_check_saw(cpu, monkeypatch):
    def noted(runnable, *others, real=check.check_runnable):
        return with_notes(real(runnable, *others), {"less_precise": "on another trial"})

    monkeypatch.setattr(check, "check_runnable", noted)
    (row,) = in_place(cpu, ["serial"])
    assert "less_precise" in row["flags"] and row["reason"] == "on another trial"


def test_calls_that_let_l2_settle_never_touch_the_timed_calls_weights(cpu, monkeypatch):
    settles = rotation.Rotation(2, 3, 5, settling=4, small=frozenset(["x", "y"]))
    monkeypatch.setattr(race, "rotation_for", lambda *_: settles)
    bound, bind = [], StandIn.bind

    def noting(self, step, build, views, chained):
        if "w" in views and "naive" in build:
            bound.append((views["w"].address, views["y"].address))
        return bind(self, step, build, views, chained)

    monkeypatch.setattr(StandIn, "bind", noting)
    (row,) = race_rows(cpu, experiment((2, 16, 16), variants=["naive"]), ["naive"], ["serial"])
    assert (row["status"], row["calls_per_sample"]) == ("ok", 3)
    raced = sorted(set(bound[-9:]), key=lambda pair: pair[1])
    weights = [w for w, _ in raced]
    assert len(set(weights[:5])) == 5 and weights[5:] == 2 * weights[:2]
