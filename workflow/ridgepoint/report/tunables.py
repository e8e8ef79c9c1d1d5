"""Time against each tunable of each variant."""

import json
import math
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ridgepoint.report.cells import case_name
from ridgepoint.report.plot import Plot, wrapped
from ridgepoint.report.style import GREY, Style, file_stem, readable
from ridgepoint.tables.rank import MODES, timed, tunables

MOST_SHAPES, MOST_TICKS = 4, 10
# The dashes and the size of the markers, for each mode in turn.
_MODE_LOOKS: tuple[tuple[Any, int], ...] = (
    ("-", 8),
    ("--", 5),
    (":", 3),
    ("-.", 11),
    ((0, (6, 2, 1, 2, 1, 2)), 13),
    ((0, (8, 6)), 2),
)


def in_order(value: Any) -> tuple[bool, Any]:
    return isinstance(value, str), value


def _panel(plot: Plot, axes: Axes, rows: pd.DataFrame, ticks: list[Any], style: Style) -> None:
    """Lines join numbers only: `auto`, or any other word, is no point on their way."""
    for series, look, _ in style.in_order(rows):
        plot.legend.setdefault(series, Line2D([], [], **look.options))
    modes = [mode for mode in MODES if mode in set(rows["mode"])]
    is_word = rows["tick"].map(lambda place: isinstance(ticks[place], str))
    for mode, (dashes, size) in zip(modes, _MODE_LOOKS, strict=False):
        key: dict[str, Any] = {"linestyle": dashes, "marker": "o", "markersize": size}
        plot.legend[f"mode {mode}"] = Line2D([], [], color=GREY, **key)
        size = size if len(ticks) <= 2 * MOST_TICKS else size // 2
        for are_words, points in rows[rows["mode"] == mode].groupby(is_word):
            line = {"linestyle": "" if are_words else dashes, "markersize": size}
            plot.series_lines(axes, points, "tick", "time_us", style, **line)
    words = [place for place, tick in enumerate(ticks) if isinstance(tick, str)]
    marked = sorted({*range(0, len(ticks), math.ceil(len(ticks) / MOST_TICKS)), *words[:1]})
    labels = [wrapped(str(ticks[place]), 24) or "none" for place in marked]
    axes.set_xticks(marked, labels, rotation=30 if len("".join(labels)) > 24 else 0)
    axes.set(ylabel="µs a call", xlim=(-0.4, len(ticks) - 0.6))


def some_races(rows: pd.DataFrame, notes: list[str]) -> list[str]:
    """As many races as a plot has room for, spread evenly from the first to the last."""
    races = list(rows["race"].unique())
    if len(races) > MOST_SHAPES:
        notes.append(f"{MOST_SHAPES} of {len(races)} shapes are drawn; timings.parquet has all.")
        races = [races[i * (len(races) - 1) // (MOST_SHAPES - 1)] for i in range(MOST_SHAPES)]
    return races


def _plot_one(rows: pd.DataFrame, name: str, style: Style, folder: Path) -> None:
    experiment, variant = rows["experiment"].iloc[0], rows["variant"].iloc[0]
    values = [json.loads(params)[name] for params in rows["params"]]
    ticks = sorted(set(values), key=in_order)
    places = {tick: place for place, tick in enumerate(ticks)}
    notes = ["Each point is the best over all other tunables."]
    rows = readable(rows.assign(tick=[places[value] for value in values]), notes)
    races = some_races(rows, notes)
    best = rows.sort_values("time_us").drop_duplicates(["race", "mode", "series", "tick"])

    plot = Plot(len(races), 2 if len(races) == 4 else 3, 3.4 if len(races) > 1 else 5, 3.3)
    for axes, race in zip(plot.panels, races, strict=True):
        points = best[best["race"] == race]
        _panel(plot, axes, points, ticks, style)
        axes.set(title=wrapped(case_name(points.iloc[0], "\n"), 36), xlabel=name)
    title = f"{experiment}: which value of {name} is fastest for {variant}?"
    stem = file_stem("time", experiment, variant, name)
    plot.save(folder / stem, title, [*notes, style.footnote], experiment)


def plot_tunables(timings: pd.DataFrame, style: Style, folder: Path) -> None:
    """`timings` are those of one experiment."""
    ours = timed(timings[timings["kind"] == "own"])
    for _, rows in ours.groupby("variant", sort=False):
        # A parameter that only tells series apart is seen in the other plots.
        swept = {
            name for _, params in rows.groupby("series")["params"] for name in tunables(params)
        }
        for name in sorted(swept):
            _plot_one(rows, name, style, folder)
