import json
import re
import time
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from ridgepoint.files import project_root
from ridgepoint.report import plot
from ridgepoint.report.bandwidth import plot_bandwidth
from ridgepoint.report.breakdown import plot_breakdown
from ridgepoint.report.cards import plot_cards
from ridgepoint.report.cells import dimensions_of, with_tuning
from ridgepoint.report.heat_map import plot_heat_maps
from ridgepoint.report.kept_plots import KeptPlots
from ridgepoint.report.limits import Limits
from ridgepoint.report.render import draw_plots
from ridgepoint.report.source import read_measurements
from ridgepoint.report.spread import plot_spread
from ridgepoint.report.style import file_stem, make_style, readable, style_of
from ridgepoint.report.summary import print_winners
from ridgepoint.report.tunables import plot_tunables
from ridgepoint.report.zoomed_roofline import plot_zoomed_roofline
from ridgepoint.tables.rank import leaders, timed
from tools.figures import RECORDING


@pytest.fixture(scope="module")
def recorded():
    return read_measurements(project_root() / RECORDING)


@pytest.fixture
def drawn(recorded, monkeypatch, tmp_path):
    """Draws one kind of plot of some rows, and gives each Plot by its file's name, unsaved."""

    def drawn(function, query):
        found, rows = {}, with_tuning(recorded.timings.query(query))
        monkeypatch.setattr(
            plot.Plot, "save", lambda self, stem, *_: found.update({stem.name: self})
        )
        limits = (
            ()
            if function in (plot_tunables, plot_heat_maps, plot_spread)
            else (Limits(recorded.roofs),)
        )
        function(rows, *limits, make_style(timed(rows), ""), tmp_path)
        return found

    return drawn


def test_an_odd_name_stays_text(recorded, tmp_path, capsys):
    name = r"../$\oops$ [bold]x"
    rows = recorded.timings.query("experiment == 'skinny_fp8' and M == 16 and variant == 'naive'")
    alone = replace(recorded, timings=rows.assign(experiment=name))
    draw_plots(alone, tmp_path, {name: "gemm_fp8"})
    stems = [
        "roofline",
        file_stem("roofline", name),
        file_stem("bandwidth", name),
        file_stem("time", name, "naive", "block_size"),
    ]
    assert {p.name for p in tmp_path.iterdir()} == {
        f"{s}.{e}" for s in stems for e in ("png", "svg")
    }
    assert name in (tmp_path / f"{stems[2]}.svg").read_text()
    assert plot.experiment_of(tmp_path / f"{stems[3]}.svg") == name
    print_winners(alone, {name})
    assert name in capsys.readouterr().out


def test_different_names_never_share_a_file():
    assert len({file_stem("time", name) for name in ("a b", "a_b", "a/b", "A_b", "a-b")}) == 5


def test_an_experiment_bound_by_arithmetic_is_drawn_as_throughput_against_waves(recorded, tmp_path):
    one_race = recorded.timings.query("experiment == 'skinny_fp8' and M == 16 and kind != 'own'")
    ours = recorded.timings.query("variant == 'tma_wgmma' and status == 'ok'").iloc[:1]
    races = [
        pd.concat([one_race, ours.assign(M=16, waves=n / 4224)]).assign(
            experiment="waves", N=n, race=str(n), flops=10**12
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


def test_the_plot_of_waves_shows_the_rate_of_a_time_that_follows_the_work(recorded, tmp_path):
    rows = recorded.timings.query("experiment == 'waves'")
    unsplit = rows.query("series.str.contains('data_parallel')")
    for name, timings in (("all", rows), ("unsplit", unsplit)):
        (folder := tmp_path / name).mkdir()
        draw_plots(replace(recorded, timings=timings), folder, {"other": "gemm_fp8"})
        drawn = (folder / "throughput-waves.svg").read_text()
        assert ("if time followed the work" in drawn) == (name == "all")


def test_of_two_hundred_series_the_fastest_are_drawn(recorded, tmp_path):
    ours = recorded.timings.query("experiment == 'skinny_fp8' and status == 'ok'")
    ours = ours.query("variant == 'tma_wgmma' and mode == 'serial'").drop_duplicates("M")
    many = [ours.assign(series=f"series {i}.", time_us=300.0 - i) for i in range(200)]
    draw_plots(
        replace(recorded, timings=pd.concat(many, ignore_index=True)), tmp_path, {"": "gemm_fp8"}
    )
    for name in ("roofline", "bandwidth-skinny_fp8"):
        drawn = (tmp_path / f"{name}.svg").read_text()
        assert sorted(set(map(int, re.findall(r"series (\d+)\.", drawn)))) == list(range(192, 200))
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


def test_cards_show_the_packed_kernel_where_every_peer_packs(recorded, tmp_path):
    rows = recorded.timings.query("experiment == 'skinny_w4' and M == 64 and mode == 'serial'")
    plot_cards([replace(recorded, timings=rows)] * 2, tmp_path)
    best = leaders(rows).groupby("variant")["time_us"].min()
    drawn = (tmp_path / "cards.svg").read_text()
    assert f"{best['tma_wgmma']:.1f} µs" in drawn and f"{best['mma_sync']:.1f} µs" not in drawn


@pytest.mark.parametrize("name", ["skinny_fp8", "cross_entropy", "transformer", "model_layers"])
def test_a_roofline_names_every_shape_and_no_point_hides_another(recorded, drawn, name):
    (figure,) = drawn(plot_zoomed_roofline, f"experiment == '{name}'").values()
    figure.figure.draw_without_rendering()
    rows = leaders(recorded.timings.query("experiment == @name and mode == 'serial'"))
    labels = [text.get_text().split()[0] for axes in figure.panels for text in axes.texts]
    assert sorted(set(labels) - {"FP8", "FP16"}) == sorted(set(rows["shape"]))
    assert set(rows.query("kind != 'floor'")["series"]) <= figure.legend.keys()
    for axes in figure.panels:
        dots = [line for line in axes.lines if len(line.get_xdata()) == 1]
        places = [complex(*dot.get_transform().transform(dot.get_xydata())[0]) for dot in dots]
        assert all(axes.bbox.contains(place.real, place.imag) for place in places)
        assert min(abs(a - b) for i, a in enumerate(places) for b in places[:i]) > 6
        assert not any(text.get_window_extent().overlaps(axes.bbox) for text in axes.texts)


def test_each_shape_is_drawn_against_the_limit_that_binds_it(drawn):
    def titles(plots, kind):
        its = (figure for name, figure in plots.items() if name.startswith(kind))
        return " ".join(axes.get_title() for figure in its for axes in figure.panels)

    plots = drawn(plot_bandwidth, "experiment == 'transformer'")
    assert "attention" in titles(plots, "bandwidth") and "attention" not in titles(
        plots, "throughput"
    )
    assert "qkv" in titles(plots, "throughput") and "qkv" not in titles(plots, "bandwidth")
    plots = drawn(plot_bandwidth, "experiment == 'model_layers' and N == 18944")
    assert "M=1024" in titles(plots, "throughput")
    ticks = plots["bandwidth-model_layers"].panels[0].get_xticklabels()
    assert [tick.get_text() for tick in ticks] == ["8", "40", "160"]


def test_no_line_joins_auto_to_a_number(drawn):
    plots = drawn(
        plot_tunables, "experiment == 'skinny_fp8' and variant == 'tma_wgmma' and M == 16"
    )
    (axes,) = plots["time-skinny_fp8-tma_wgmma-stages"].panels
    (auto,) = (t.get_position()[0] for t in axes.get_xticklabels() if t.get_text() == "auto")
    joined = {x for line in axes.lines if line.get_linestyle() != "None" for x in line.get_xdata()}
    assert (
        joined and auto not in joined and any(auto in list(line.get_xdata()) for line in axes.lines)
    )


def test_the_series_of_an_experiment_differ_by_more_than_colour(recorded):
    whole = make_style(timed(recorded.timings), "")
    for _, rows in timed(recorded.timings).groupby("experiment"):
        rows = readable(rows, [])  # The others are drawn only as bars, which are named.
        looks = style_of(whole, rows).looks.values()
        assert len({(look.marker, look.is_hollow) for look in looks}) == rows["series"].nunique()


def test_any_name_keeps_its_legend_entry_and_its_points_say_what_they_are(recorded, tmp_path):
    rows = recorded.timings.query("experiment == 'skinny_fp8' and mode == 'serial'")
    names = {"naive": "_fused", "mma_sync": "series", "shared_tiles": "mode"}
    rows = rows[rows["series"].isin(names)].replace({"series": names}).assign(gb_per_s=100.0)
    rows = with_tuning(rows)
    for function in (plot_bandwidth, plot_zoomed_roofline):
        function(rows, Limits(recorded.roofs), make_style(timed(rows), ""), tmp_path)
    for kind in ("bandwidth", "roofline"):
        svg = ElementTree.parse(tmp_path / f"{kind}-skinny_fp8.svg")
        assert {*names.values()} <= {
            text.text for text in svg.iterfind(".//*[@id='legend_1']//{*}text")
        }
        titles = [title.text for title in svg.iterfind(".//{*}circle/{*}title")]
        assert len(titles) == 9 and any(re.match("_fused\n32x.*\nblock_size=", t) for t in titles)


def draw_with_a_stamp(rows, folder):
    (folder / "plot.svg").write_text(rows.to_csv())
    (folder / "stamp").write_text(str(time.monotonic_ns()))


def test_a_plot_is_drawn_again_only_if_its_data_its_code_or_its_copy_changed(tmp_path):
    rows = pd.DataFrame({"time_us": [1.0, 2.0], "series": ["a", "b"]})

    def is_drawn(rows, code="code"):
        before, kept = time.monotonic_ns(), KeptPlots(tmp_path / "cache", code, tmp_path)
        (tmp_path / "plot.svg").unlink(missing_ok=True)
        kept.draw([(draw_with_a_stamp, (rows,))])
        assert (tmp_path / "plot.svg").read_text() == rows.to_csv()
        return int((tmp_path / "stamp").read_text()) > before

    assert is_drawn(rows) and not is_drawn(rows.copy())
    assert is_drawn(rows.assign(time_us=[1.0, 2.0001])) and is_drawn(rows, "other code")
    (entry,) = (tmp_path / "cache").iterdir()
    entry.write_bytes(entry.read_bytes().replace(b"2.0,b", b"9.0,b"))
    assert is_drawn(rows, "other code") and not is_drawn(rows, "other code")


@pytest.mark.parametrize(
    ("shapes", "wanted"),
    [
        ({"16x8x32": (8, 16, 32), "64x8x32": (8, 64, 32)}, "MHI"),
        ({"8x16x8": (8, 16, 8)}, "HMI"),
        ({"8x8x32": (8, 8, 32), "16x8x32": (8, 16, 32)}, "MHI"),
    ],
)
def test_dimensions_are_named_in_the_order_of_the_shape_and_not_of_the_columns(shapes, wanted):
    rows = pd.DataFrame(
        {"shape": shape, "H": h, "V": None, "M": m, "I": i, "options": "{}"}
        for shape, (h, m, i) in shapes.items()
    )
    assert dimensions_of(rows) == list(wanted)


def test_a_heat_map_shows_the_best_time_of_each_pair(recorded, drawn):
    query = "experiment == 'skinny_fp8' and M == 16 and variant == 'tma_wgmma' and mode == 'serial'"
    (axes,) = drawn(plot_heat_maps, query)["heat-skinny_fp8-tma_wgmma"].panels
    best = {}
    for row in timed(recorded.timings.query(query)).sort_values("time_us").itertuples():
        params = json.loads(row.params)
        best.setdefault((params[axes.get_xlabel()], params[axes.get_ylabel()]), row.time_us)
    assert len(best) > 2
    assert sorted(text.get_text() for text in axes.texts) == sorted(
        f"{t:.1f}" for t in best.values()
    )


def test_the_spread_shows_the_samples_behind_the_winners_time(recorded, drawn):
    query = "experiment == 'skinny_bf16' and mode == 'serial' and kind != 'floor'"
    panels = drawn(plot_spread, query)["spread-skinny_bf16"].panels
    winners = leaders(recorded.timings.query(query)).groupby("race", sort=False)["time_us"].min()
    medians = [min(np.median(line.get_xdata()[1:]) for line in axes.lines) for axes in panels]
    assert medians == pytest.approx(list(winners), rel=0.005)


def test_the_launches_of_a_breakdown_add_up_to_the_call(recorded, drawn):
    query = "experiment == 'layer_fp8' and B == 64 and variant == 'fp8_chain'"
    (axes,) = drawn(plot_breakdown, query)["breakdown-layer_fp8"].panels
    (whole,) = recorded.timings.query(query)["time_us"]
    assert len(axes.containers[0]) == 8
    assert sum(bar.get_width() for bar in axes.containers[0]) == pytest.approx(whole, rel=0.02)
