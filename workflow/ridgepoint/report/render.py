"""Draws all plots of a run, and writes the page that holds them."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from ridgepoint.files import write_text
from ridgepoint.report.bandwidth import plot_bandwidth
from ridgepoint.report.cards import plot_cards
from ridgepoint.report.gain import plot_gain
from ridgepoint.report.ladder import plot_ladders
from ridgepoint.report.page import page
from ridgepoint.report.roofline import plot_roofline
from ridgepoint.report.source import Measurements, measurements_for, other_cards
from ridgepoint.report.style import make_style
from ridgepoint.report.tunables import plot_tunables
from ridgepoint.store.jobs import Run
from ridgepoint.store.layout import Store
from ridgepoint.tables.rank import timed


def draw_plots(measurements: Measurements, folder: Path, wanted: Mapping[str, str]) -> None:
    """`wanted` maps each experiment of the run to its operation. A recording also holds other
    experiments: the first for each wanted operation gets its main plot, and the rest appear only
    in the roofline and the ladders."""
    timings = measurements.timings
    style = make_style(timed(timings), "\n".join((measurements.origin, *measurements.warnings)))
    plot_roofline(timings, measurements.roofs, style, folder)
    plot_ladders(timings, style, folder)
    of_those = timings[timings["operation"].isin(set(wanted.values()))]
    firsts = set(of_those.drop_duplicates("operation")["experiment"])
    for name, experiment in timings.groupby("experiment", sort=False):
        if name in wanted or name in firsts:
            plot_gain(experiment, style, folder)
            plot_bandwidth(experiment, measurements.roofs, style, folder)
        if name in wanted:
            plot_tunables(experiment, style, folder)


def render(run: Run, store: Store) -> None:
    """Draws into a temporary folder, so that the plots appear all at once, and then writes the
    page."""
    folder = store.root / f".partial-{os.getpid()}-plots"
    folder.mkdir()
    if measurements := measurements_for(run, store):
        wanted = {e.name: e.edge_check.operation_name for e in run.experiments}
        draw_plots(measurements, folder, wanted)
        plot_cards([measurements, *other_cards(measurements)], folder)
    text = page(run, store, measurements, folder)
    shutil.rmtree(store.plots, ignore_errors=True)
    folder.rename(store.plots)
    write_text(store.page, text)
