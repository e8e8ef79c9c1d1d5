import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ridgepoint.config.layers import Layer
from ridgepoint.config.models import validate
from ridgepoint.errors import UserError
from ridgepoint.measure.programs import identity
from ridgepoint.plan.planner import plan_run
from ridgepoint.spec.card import Card
from ridgepoint.tables.aggregate import timing_rows
from ridgepoint.tables.schema import read_table, write_table
from support.lab import experiment

BYTES = 16 * 1000 + 1000 * 1000 + 2 * 16 * 1000 + 8


def rows_for(*measured, card="NVIDIA H100 80GB HBM3"):
    config = experiment((16, 1000, 1000), modes=["serial", "warm"])
    config = validate([Layer("", {"experiments": config})])
    (jobs,) = plan_run(config, Card(card, "sm_90a", 1, 1, 1, ""), {"nvcc": ""}).experiments
    (race,) = jobs.races
    base = identity(race.check.cases[0], race.check.candidates[0])
    roofs = {"read": 3000, "copy": 2900, "fp8": 1500}
    return list(timing_rows(jobs, race, [base | row for row in measured], roofs))


def took(gb_per_s, mode="serial", kind="own"):
    times = dict.fromkeys(("time_us", "time_low_us", "time_high_us"), BYTES / gb_per_s / 1e3)
    return times | {"status": "ok", "mode": mode, "kind": kind, "flags": "", "finalist": True}


def test_rates_are_decimal():
    (row,) = rows_for(took(1675))
    assert (row["bytes"], row["flops"]) == (BYTES, 32_000_000)
    assert row["gb_per_s"] == pytest.approx(1675) and row["share_of_datasheet"] == pytest.approx(
        0.5
    )
    assert row["tflop_per_s"] == pytest.approx(32e6 / (row["time_us"] * 1e-6) / 1e12)
    assert rows_for(took(1675), card="An unknown card")[0]["share_of_datasheet"] is None


def test_a_cold_time_that_should_be_impossible_is_flagged():
    rows = rows_for(
        took(2000, kind="floor"), took(1900), took(2500), took(3100), took(5000, "warm")
    )
    assert [row["flags"] for row in rows] == ["", "", "beats_floor", "above_roof,beats_floor", ""]


def test_a_failure_has_a_row_in_each_mode_and_no_rate():
    rows = rows_for({"status": "wrong", "kind": "own"})
    assert [row["mode"] for row in rows] == ["serial", "warm"] and "gb_per_s" not in rows[0]


def test_a_table_of_a_later_format_is_refused(tmp_path):
    table = pa.table({"a": [1]}, metadata={"format_version": "99"})
    pq.write_table(table, tmp_path / "timings.parquet")
    with pytest.raises(UserError, match="format version 99"):
        read_table(tmp_path / "timings.parquet")


def test_text_in_a_csv_file_is_never_a_formula(tmp_path):
    names = ["=1+1", " -2", "@a", 'a,"b"\nµ', "plain"]
    write_table(tmp_path / "checks.parquet", [{"experiment": n, "M": -1} for n in names], {}, "M")
    found = pd.read_csv(tmp_path / "checks.csv")
    assert list(found["experiment"]) == ["'=1+1", "' -2", "'@a", *names[3:]]
    assert set(found["M"]) == {-1}
    assert list(read_table(tmp_path / "checks.parquet")[0]["experiment"]) == names
