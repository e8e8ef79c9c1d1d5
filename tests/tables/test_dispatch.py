"""From the rows of a race to the dispatch table and the plot of gains."""

import json

import pandas as pd
import pytest

from ridgepoint.catalog.loading import load_operation
from ridgepoint.files import project_root
from ridgepoint.plan.space import parameter_sets
from ridgepoint.report.gain import gains, plot_gain
from ridgepoint.report.style import make_style
from ridgepoint.spec.card import Card
from ridgepoint.store.dispatch import read_dispatch_table
from ridgepoint.tables.dispatch import dispatch_table
from ridgepoint.tables.ratios import read_timings
from ridgepoint.tables.schema import read_table
from tools.figures import RECORDING

PROVENANCE = {"card": {"name": "A card", "driver": ""}, "versions": {}, "commits": []}


def row(variant, time_us, params=None, **columns):
    return {
        **{
            "experiment": "e",
            "operation": "gemm",
            "shape": "1x8x8x1",
            "options": "{}",
            "race": "r",
        },
        **{"M": 1, "N": 8, "K": 8, "batch": 1, "status": "ok", "mode": "serial", "gb_per_s": 1},
        **{"variant": variant, "series": variant, "params": json.dumps(params or {})},
        **{"kind": "peer" if "cublas" in variant else "own", "baseline": variant == "cublas"},
        **{"time_us": time_us, "time_low_us": time_us - 0.2, "time_high_us": time_us + 0.2},
        **{
            "finalist": True,
            "prepared": False,
            "accuracy": "standard",
            "algorithms": None,
            "atomic": False,
            "decided": "{}",
            "cache": "cold",
            "flags": "",
        },
    } | columns


def listed(time_us, **columns):
    return row("cublaslt", time_us, {"choice": 1}, algorithms="ab" * 64) | columns


def ranking(*rows):
    (entry,) = dispatch_table(pd.DataFrame(rows), PROVENANCE).entries
    return [(each.variant, each.time_us) for each in entry.ranking]


def test_the_default_stays_unless_another_is_clearly_faster():
    assert ranking(row("cublas", 10), listed(9.8)) == [("cublas", 10)]
    assert ranking(row("cublas", 10), listed(9)) == [("cublaslt", 9), ("cublas", 10)]


def test_a_lucky_time_that_was_not_measured_afresh_wins_nothing():
    assert ranking(row("cublas", 10), listed(8, finalist=False), listed(11)) == [("cublas", 10)]


def test_only_what_is_right_and_can_be_called_again_is_ranked():
    others = (
        row("cublas_autotune", 1),
        row("mine", 2),
        row("floor_bulk", 3, kind="floor"),
        row("naive", 4, status="wrong"),
        row("naive", 5, mode="warm"),
    )
    assert ranking(*others, row("cublas", 10)) == [("cublas", 10)]


def test_of_two_races_at_one_case_that_with_more_to_call_counts():
    old_ids = [row("cublas_old_ids", 10, race="old")] * 5
    assert ranking(*old_ids, row("cublas", 10, race="old"), row("cublas", 10), listed(9))[0][1] == 9


def test_the_recorded_table_is_that_of_the_recorded_timings():
    made = dispatch_table(*read_timings(project_root() / RECORDING))
    assert made == read_dispatch_table(project_root() / RECORDING / "dispatch.json")


def test_the_table_replays_the_tilings_that_were_measured():
    timings, provenance = read_table(project_root() / RECORDING / "timings.parquet")
    card, replayed = Card(**provenance["card"]), 0
    for entry in dispatch_table(timings, provenance).entries:
        operation = load_operation(entry.operation)
        case = operation.case(*entry.shape.values(), **entry.options)
        for ranked in (each for each in entry.ranking if "wgmma" in each.variant):
            variant = next(v for v in operation.variants if v.name == ranked.variant)
            rows = timings[timings["time_us"].round(3) == ranked.time_us]
            (params,) = parameter_sets(variant, [ranked.params])
            decision = variant.program(case, params, card).decision.label.partition(";")[0]
            assert (
                rows["decision"].str.startswith(decision).any()
                and ranked.params["tile_n"] != "auto"
            )
            replayed += 1
    assert replayed


def test_the_layers_gain_counts_each_gemm_as_often_as_it_is_called(tmp_path):
    races = {
        '{"qkv": 4}': (row("cublas", 10), listed(8), row("tma_wgmma", 5)),
        '{"a": 1, "b": 1}': (row("cublas", 30), listed(29.9), row("tma_wgmma", 1, prepared=True)),
    }
    timings = pd.DataFrame(
        [
            r | {"race": calls, "calls_per_layer": calls}
            for calls, rows in races.items()
            for r in rows
        ]
    )
    layer = gains(timings)[-1]
    assert (layer.default_us, layer.chosen_us) == (100, (92, 80))
    plot_gain(timings, make_style(timings, ""), tmp_path)
    assert "1.25x" in (tmp_path / "gain-e.svg").read_text()
    timings.loc[0, "status"] = "crashed"
    assert [gain.name for gain in gains(timings)] == ["a", "b"]


def test_a_resident_race_counts_before_a_wider_cold_one():
    resident = row("cublas", 9, race="other", cache="resident")
    assert ranking(row("cublas", 10), listed(5), resident) == [("cublas", 9)]


@pytest.mark.parametrize("flag", ["less_precise", "fails_on_extremes"])
def test_a_flagged_winner_is_called_only_where_there_is_no_other(flag):
    assert ranking(row("cublas", 10), row("naive", 5, flags=flag)) == [("cublas", 10)]
    assert ranking(row("naive", 5, flags=flag)) == [("naive", 5)]
