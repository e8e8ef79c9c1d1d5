"""Draws all plots of a run, and the page that holds them."""

import base64
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

import jinja2
import pandas as pd

from ridgepoint.files import write_text
from ridgepoint.plan.jobs import Run
from ridgepoint.plan.store import Store
from ridgepoint.report.bandwidth import plot_bandwidth
from ridgepoint.report.gain import plot_gain
from ridgepoint.report.ladder import plot_ladders
from ridgepoint.report.roofline import plot_roofline
from ridgepoint.report.source import Measurements, measurements_for
from ridgepoint.report.style import make_style
from ridgepoint.report.summary import check_counts, failures, shown, winner_rows
from ridgepoint.report.tunables import plot_tunables
from ridgepoint.tables.rank import timed


def draw_plots(measurements: Measurements, folder: Path, wanted: Mapping[str, str]) -> None:
    """`wanted` gives the operation of each experiment of the run. A recording holds others too:
    those of the same operations get their main plot, and the rest only their points."""
    timings = measurements.timings
    style = make_style(timed(timings), "\n".join((measurements.origin, *measurements.warnings)))
    plot_roofline(timings, measurements.roofs, style, folder)
    plot_ladders(timings, style, folder)
    for name, experiment in timings.groupby("experiment", sort=False):
        if experiment["operation"].iloc[0] in wanted.values():
            plot_gain(experiment, style, folder)
            plot_bandwidth(experiment, measurements.roofs, style, folder)
        if name in wanted:
            plot_tunables(experiment, style, folder)


def _candidate_rows(timings: pd.DataFrame) -> list[dict[str, str]]:
    ordered = timings.sort_values(["experiment", "shape", "mode", "time_us"])
    return [
        {name: row[name] for name in ("experiment", "shape", "mode", "variant", "status")}
        | {
            "µs": shown(row["time_us"], ",.2f"),
            "largest error": shown(row["max_abs_error"], ".3g"),
            "error/bound": shown(row["error_over_bound"], ".2f"),
            "params": row["params"],
            "row": shown(row["row_id"], ""),
            "notes": shown(row["reason"] or row["flags"], ""),
        }
        for row in ordered.to_dict("records")
    ]


def render(run: Run, store: Store) -> None:
    """The plots appear all at once, and the page after them."""
    folder = store.root / f".partial-{os.getpid()}-plots"
    folder.mkdir()
    notes, winners, candidates = [check_counts(store)], [], []
    if measurements := measurements_for(run, store):
        wanted = {e.name: e.edge_check.operation_name for e in run.experiments}
        draw_plots(measurements, folder, wanted)
        notes += [measurements.origin, *measurements.warnings]
        winners, candidates = (
            winner_rows(measurements.timings),
            _candidate_rows(measurements.timings),
        )
    template = Path(__file__).with_name("page.html.j2").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True, trim_blocks=True).render(
        notes=notes,
        failures=failures(store, ("builds", "checks", "timings", "roofs")),
        winners=winners,
        candidates=candidates,
        plots={
            p.stem: base64.b64encode(p.read_bytes()).decode() for p in sorted(folder.glob("*.png"))
        },
    )
    shutil.rmtree(store.root / "plots", ignore_errors=True)
    folder.rename(store.root / "plots")
    write_text(store.root / "report.html", page)
