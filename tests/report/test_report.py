import re
import shutil
from dataclasses import replace

import pandas as pd
import pytest

from ridgepoint.files import project_root
from ridgepoint.report.cards import plot_cards
from ridgepoint.report.figures import PAGES, RECORDING, with_figures
from ridgepoint.report.record import record
from ridgepoint.report.render import draw_plots
from ridgepoint.report.source import read_measurements
from ridgepoint.report.style import file_stem
from ridgepoint.report.summary import print_winners
from ridgepoint.store.layout import Store
from ridgepoint.tables.schema import COLUMNS, FAILURES


@pytest.fixture(scope="module")
def recorded():
    return read_measurements(project_root() / RECORDING)


@pytest.mark.parametrize("page", PAGES)
def test_published_figures_are_those_of_the_recording(page):
    text = (project_root() / page).read_text()
    assert "<!-- figures:" in text and with_figures(text) == text, "run `make docs`"


def test_the_recording_holds_no_failure(recorded):
    assert not recorded.timings["status"].isin(FAILURES).any()


def test_every_column_is_documented():
    text = (project_root() / "docs" / "tables.md").read_text()
    assert [name for table in COLUMNS.values() for name in table if f"`{name}`" not in text] == []


def test_an_odd_name_stays_text(recorded, tmp_path, capsys):
    name = r"../$\oops$ [bold]x"
    rows = recorded.timings.query("experiment == 'skinny_fp8' and M == 16 and variant == 'naive'")
    alone = replace(recorded, timings=rows.assign(experiment=name))
    draw_plots(alone, tmp_path, {name: "gemm_fp8"})
    stems = [
        "roofline",
        file_stem("bandwidth", name),
        file_stem("time", name, "naive", "block_size"),
    ]
    assert {p.name for p in tmp_path.iterdir()} == {
        f"{s}.{e}" for s in stems for e in ("png", "svg")
    }
    assert name in (tmp_path / f"{stems[1]}.svg").read_text()
    print_winners(alone, {name})
    assert name in capsys.readouterr().out


def test_different_names_never_share_a_file():
    assert len({file_stem("time", name) for name in ("a b", "a_b", "a/b", "A_b", "a-b")}) == 5


def test_recording_replaces_the_last_recording(tmp_path):
    shutil.copytree(project_root() / RECORDING, tmp_path / "card")
    (tmp_path / "card" / "plots" / "time-x.png").touch()
    (tmp_path / "recorded" / "card").mkdir(parents=True)
    (tmp_path / "recorded" / "card" / "stale.parquet").touch()
    names = {path.name for path in record(Store(tmp_path / "card")).rglob("*")}
    assert {"timings.parquet", "roofline.png", "config.yaml"} <= names
    assert not {"time-x.png", "stale.parquet"} & names


def test_an_experiment_bound_by_arithmetic_is_drawn_as_throughput_against_waves(recorded, tmp_path):
    one_race = recorded.timings.query("experiment == 'skinny_fp8' and M == 16 and kind != 'own'")
    ours = recorded.timings.query("variant == 'tma_wgmma' and status == 'ok'").iloc[:1]
    races = [
        pd.concat([one_race, ours.assign(M=16, waves=n / 4224)]).assign(
            experiment="waves", N=n, race=str(n), flops_per_byte=900.0
        )
        for n in (2112, 4224, 6336)
    ]
    draw_plots(
        replace(recorded, timings=pd.concat(races, ignore_index=True)),
        tmp_path,
        {"other": "gemm_fp8"},
    )
    drawn = (tmp_path / "throughput-waves.svg").read_text()
    assert all(text in drawn for text in ("useful TFLOP/s", "N, and waves of tiles", "1.50"))


def test_of_two_hundred_series_the_fastest_are_drawn(recorded, tmp_path):
    ours = recorded.timings.query("experiment == 'skinny_fp8' and status == 'ok'")
    ours = ours.query("variant == 'tma_wgmma' and mode == 'serial'").drop_duplicates("M")
    many = [ours.assign(series=f"series {i}.", time_us=300.0 - i) for i in range(200)]
    draw_plots(
        replace(recorded, timings=pd.concat(many, ignore_index=True)), tmp_path, {"": "gemm_fp8"}
    )
    for plot in ("roofline", "bandwidth-skinny_fp8"):
        drawn = (tmp_path / f"{plot}.svg").read_text()
        assert sorted(map(int, re.findall(r"series (\d+)\.", drawn))) == list(range(192, 200))
        assert "The fastest 8 of 200 series" in drawn


def test_cards_stand_side_by_side_on_the_cases_that_they_share(recorded, tmp_path):
    rows = recorded.timings.query("experiment == 'skinny_fp8' and M == 16").assign(time_us=12.3)
    plot_cards(
        [recorded, replace(recorded, timings=rows, provenance={"card": {"name": "Other"}})],
        tmp_path,
    )
    drawn = (tmp_path / "cards.svg").read_text()
    assert all(text in drawn for text in ("Other", "12.3 µs", "16x14336x4096"))
    assert "32x14336x4096" not in drawn
