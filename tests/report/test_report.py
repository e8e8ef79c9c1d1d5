import re
import shutil
from dataclasses import replace

import pandas as pd
import pytest

from ridgepoint.errors import UserError
from ridgepoint.files import project_root
from ridgepoint.report.record import record
from ridgepoint.report.source import measurements_for, read_measurements
from ridgepoint.report.summary import print_winners
from ridgepoint.store.layout import Store
from ridgepoint.tables.rank import standings
from ridgepoint.tables.schema import COLUMNS, FAILURES
from tools.figures import BLOCKS, PAGES, RECORDING, WORK, with_figures


@pytest.fixture(scope="module")
def recorded():
    return read_measurements(project_root() / RECORDING)


@pytest.mark.parametrize("page", PAGES)
def test_published_figures_are_those_of_the_recording(page):
    text = (project_root() / page).read_text()
    assert "<!-- figures:" in text and with_figures(text) == text, "run `make docs`"


def test_means_and_shares_of_the_floor_are_taken_within_each_race(monkeypatch, recorded):
    def row(race, kind, time_us):
        names = {"race": race, "shape": race, "kind": kind, "series": kind, "time_us": time_us}
        same = {"experiment": "e", "mode": "serial", "status": "ok", "params": "{}"}
        names |= dict.fromkeys(("time_low_us", "time_high_us"), time_us)
        return names | same | {"finalist": True, "prepared": False, "problem": None}

    times = {"a": (10, 80, 9), "b": (200, 100, 50)}
    kinds = ("own", "peer", "floor")
    rows = [row(race, *pair) for race in times for pair in zip(kinds, times[race], strict=True)]
    run = replace(recorded, timings=pd.DataFrame(rows))
    monkeypatch.setitem(WORK, "e", "Some work")
    assert "| Some work | `e` | 2 | **2.00x** | 1 | 0.50x at b |" in BLOCKS["summary"](run, "e")
    assert "| a | 10.0 µs, 90% |\n| b | 200.0 µs, 25% |" in BLOCKS["floors"](run, "e")


def test_every_tuning_is_held_against_the_best_peer_of_its_race(recorded):
    def row(variant, kind, time_us, params="{}", spread=0):
        same = {"experiment": "e", "race": "r", "shape": "a", "status": "ok", "problem": None}
        own = {"variant": variant, "kind": kind, "params": params}
        ranked = {"series": variant, "mode": "serial", "finalist": True, "prepared": False}
        interval = {"time_low_us": time_us - spread, "time_high_us": time_us + spread}
        return same | own | ranked | interval | {"time_us": time_us}

    rows = [
        row("slow", "peer", 90),
        row("fast", "peer", 30),
        row("floor", "floor", 5),
        row("ours", "own", 40, '{"chunk": 0}', spread=15),
        row("ours", "own", 20, '{"chunk": 8}'),
    ]
    table = BLOCKS["candidates"](replace(recorded, timings=pd.DataFrame(rows)), "e")
    assert table.splitlines()[2:] == [
        "| ours, chunk 0 | 40 µs, **0.75x (cannot tell)** |",
        "| ours, chunk 8 | 20 µs, **1.50x** |",
        "| slow | 90 µs |",
        "| fast | 30 µs |",
    ]


def test_the_recording_holds_no_failure(recorded):
    assert not recorded.timings["status"].isin(FAILURES).any()


def test_every_case_of_the_default_config_counts_as_recorded(plan, tmp_path):
    run = plan((project_root() / "config.yaml").read_text(), device="cpu")
    warnings = measurements_for(run, Store(tmp_path / "results" / "cpu")).warnings
    assert [each for each in warnings if each.startswith("Never recorded")] == []


def test_a_changed_file_is_held_against_only_the_experiments_that_use_it(
    plan, tmp_path, monkeypatch
):
    run = plan((project_root() / "config.yaml").read_text(), device="cpu")
    monkeypatch.setattr("ridgepoint.report.source.source_keys", lambda *_: {"lora/naive.cu": "new"})
    found = measurements_for(run, Store(tmp_path / "results" / "cpu"))
    warnings = ("Changed since the recording: lora/naive.cu.",)
    assert found.warnings == found.warnings_of("lora_decode") == warnings
    assert found.warnings_of("skinny_fp8") == ()


def test_every_column_is_documented():
    text = (project_root() / "docs" / "tables.md").read_text()
    assert [name for table in COLUMNS.values() for name in table if f"`{name}`" not in text] == []


def test_recording_replaces_the_last_recording(tmp_path):
    shutil.copytree(project_root() / RECORDING, tmp_path / "card")
    (tmp_path / "card" / "plots" / "time-x.png").touch()
    (tmp_path / "recorded" / "card").mkdir(parents=True)
    (tmp_path / "recorded" / "card" / "stale.parquet").touch()
    names = {path.name for path in record(Store(tmp_path / "card")).rglob("*")}
    assert {"timings.parquet", "roofline.png", "config.yaml"} <= names
    assert not {"time-x.png", "stale.parquet"} & names


def test_a_narrowed_run_does_not_replace_the_recording(tmp_path):
    for folder in ("card", "recorded/card"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "config.yaml").write_text("{only: a, experiments: []}")
    with pytest.raises(UserError, match="has only a"):
        record(Store(tmp_path / "card"))
    assert (tmp_path / "recorded/card/config.yaml").exists()


def test_the_recordings_are_small():
    files = (project_root() / "results/recorded").rglob("*.*")
    assert sum(file.stat().st_size for file in files) < 12e6


def test_the_docs_show_only_plots_that_are_recorded():
    for page in (project_root() / name for name in PAGES):
        images = re.findall(r"!\[.*\]\((.*)\)", page.read_text())
        assert images and [name for name in images if not (page.parent / name).exists()] == []


def test_the_summary_fits_100_columns_and_a_loss_names_both_sides(recorded, capsys):
    losses = print_winners(recorded, set(recorded.timings["experiment"]))
    *tables, origin = capsys.readouterr().out.splitlines()
    assert origin == recorded.origin and max(map(len, tables)) <= 100
    assert any(re.match(r"skinny_fp8$", line) for line in tables)
    assert losses and all(re.search(r": [01]\.\d+x .*µs against \w+", line) for line in losses)


def test_the_summary_lists_every_ratio_under_1_of_our_best_kernels(recorded, capsys):
    losses = print_winners(recorded, set(recorded.timings["experiment"]))
    found = [s for s in standings(recorded.timings) if s.speedup and s.speedup < 1]
    teaching = [standing for standing in found if standing.own["variant"] == "mma_sync"]
    assert teaching and len(losses) == len(found) - len(teaching) > 20
    assert f": {min(s.speedup for s in found if s not in teaching):.3f}x (" in losses[0]


def test_a_large_gemm_is_held_against_the_roof_and_a_skinny_one_against_the_floor(recorded, capsys):
    for experiment, limit in (("many_rows", "roof"), ("skinny_fp8", "floor")):
        print_winners(recorded, {experiment})
        shares = re.findall(r"(\d+)% of (\w+)", capsys.readouterr().out)
        assert shares and all(80 < int(share) <= 100 and name == limit for share, name in shares)
