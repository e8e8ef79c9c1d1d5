"""Draws all plots of a run, and writes the page that holds them."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import matplotlib as mpl

from ridgepoint.files import write_text
from ridgepoint.report.bandwidth import plot_bandwidth
from ridgepoint.report.breakdown import plot_breakdown
from ridgepoint.report.cards import plot_cards
from ridgepoint.report.cells import with_tuning
from ridgepoint.report.gain import plot_gain
from ridgepoint.report.heat_map import plot_heat_maps
from ridgepoint.report.kept_plots import Drawing, KeptPlots
from ridgepoint.report.ladder import plot_ladders
from ridgepoint.report.limits import Limits
from ridgepoint.report.page import page
from ridgepoint.report.roofline import plot_roofline
from ridgepoint.report.search import plot_search, trials_of
from ridgepoint.report.source import Measurements, measurements_for, other_cards
from ridgepoint.report.spread import plot_spread
from ridgepoint.report.style import make_style, style_of
from ridgepoint.report.tunables import plot_tunables
from ridgepoint.report.zoomed_roofline import plot_zoomed_roofline
from ridgepoint.store.jobs import Run, Search
from ridgepoint.store.layout import Store
from ridgepoint.tables.rank import timed


def _drawings(
    measurements: Measurements, wanted: Mapping[str, str], searches: Sequence[Search] = ()
) -> Iterator[Drawing]:
    """`wanted` maps each experiment of the run to its operation. A recording also holds other
    experiments: the first for each wanted operation gets its main plots, and the rest appear only
    in the roofline and the ladders."""
    timings, limits = with_tuning(measurements.timings), Limits(measurements.roofs)
    whole = make_style(timed(timings), "\n".join((measurements.origin, *measurements.warnings)))
    yield plot_roofline, (timings, limits, whole)
    yield plot_ladders, (timings, whole)
    same_operations = timings[timings["operation"].isin(set(wanted.values()))]
    firsts = set(same_operations.drop_duplicates("operation")["experiment"])
    for key, experiment in timings.groupby("experiment", sort=False):
        name = str(key)
        if timed(experiment).empty or not (name in wanted or name in firsts):
            continue
        footnote = "\n".join((measurements.origin_of(name), *measurements.warnings_of(name)))
        style = replace(style_of(whole, timed(experiment)), footnote=footnote)
        yield plot_gain, (experiment, style)
        yield plot_bandwidth, (experiment, limits, style)
        yield plot_zoomed_roofline, (experiment, limits, style)
        yield plot_breakdown, (experiment, limits, style)
        if not (trials := trials_of([each for each in searches if each.experiment == name])).empty:
            yield plot_search, (trials, style)
        if name in wanted:
            for plot in (plot_tunables, plot_heat_maps, plot_spread):
                yield plot, (experiment, style)


def draw_plots(measurements: Measurements, folder: Path, wanted: Mapping[str, str]) -> None:
    for plot, data in _drawings(measurements, wanted):
        plot(*data, folder)


def render(run: Run, store: Store) -> list[Path]:
    """Draws into a temporary folder, replaces the earlier plots, and then writes the page. Returns
    the plots."""
    folder = store.root / f".partial-{os.getpid()}-plots"
    folder.mkdir()
    if measurements := measurements_for(run, store):
        kept = KeptPlots(store.cache("plots"), f"{run.output_code_key} {mpl.__version__}", folder)
        wanted = {e.name: e.edge_check.operation_name for e in run.experiments}
        cards = (plot_cards, ([measurements, *other_cards(measurements)],))
        kept.draw([cards, *_drawings(measurements, wanted, run.searches)])
    text = page(run, store, measurements, folder)
    for file in store.own_plots():
        file.unlink()
    shutil.rmtree(store.drawn, ignore_errors=True)
    folder.rename(store.drawn)
    shutil.copytree(store.drawn, store.plots, dirs_exist_ok=True)
    write_text(store.page, text)
    return [store.plots / file.name for file in store.drawn.iterdir()]
