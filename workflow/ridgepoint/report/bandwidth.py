"""Bandwidth against the swept dimension, with the peers, the floor and the datasheet.

An experiment that is bound by arithmetic gets its FLOP rate instead.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import seaborn as sns

from ridgepoint.report.style import (
    GREY,
    MOST_COLOURS,
    Style,
    file_stem,
    new_figure,
    plain_log_axis,
    readable,
    save,
)
from ridgepoint.report.summary import case_name
from ridgepoint.tables.datasheet import datasheet
from ridgepoint.tables.rank import MODES, leaders

MOST_PANEL_ROWS, MOST_TICKS, MOST_BARS, MOST_NAMED = 6, 12, 20, 8
NEAR_PEAK = 0.1  # The datasheet is drawn only if some result reaches this share of it.
SHOWN_SHARE = 0.6  # Series below this share of the best are left out: they would flatten the plot.


def dimensions_of(rows: pd.DataFrame) -> list[str]:
    """The dimensions of these rows: the filled columns between `shape` and `options`."""
    names = list(rows.columns)
    between = names[names.index("shape") + 1 : names.index("options")]
    return [name for name in between if rows[name].notna().all()]


@dataclass(frozen=True)
class Rate:
    """The quantity that a plot shows. `peak` is its value on the datasheet."""

    plot: str
    column: str
    unit: str
    peak: float | None


def _rate(best: pd.DataFrame, card: str, roofs: pd.DataFrame) -> Rate:
    limits, roof = dict(zip(roofs["roof"], roofs["value"], strict=True)), best["roof"].iloc[0]
    ridge = 1000 * limits.get(roof, math.inf) / limits.get("read", 1)
    if best["flops_per_byte"].median() > ridge:
        return Rate("throughput", "tflop_per_s", "TFLOP/s", datasheet(card, roof))
    return Rate("bandwidth", "gb_per_s", "GB/s", datasheet(card, "read"))


def _bound_by_launches(best: pd.DataFrame, roofs: pd.DataFrame) -> str:
    """A sentence for the title if, in every race, a launch takes longer than the bytes or the
    arithmetic."""
    limits = dict(zip(roofs["roof"], roofs["value"], strict=True))
    if not {"launch", "read", roof := best["roof"].iloc[0]} <= limits.keys():
        return ""
    work_us = max(
        best["bytes"].max() / limits["read"] / 1e3, best["flops"].max() / limits[roof] / 1e6
    )
    if work_us > limits["launch"]:
        return ""
    launch = f"an empty one takes {limits['launch']:.2f} µs"
    return f" Bound by launches: {launch}, and the work {work_us:.2f} µs at the roof."


def _along(rows: pd.DataFrame, x: str, axes: Any) -> pd.Series:
    """Sets up the x axis, and gives each row's place on it.

    Where all of our series tile alike and cross whole waves, the ticks say how many.
    """
    waves = rows.dropna(subset="waves").groupby(x)["waves"]
    sizes = sorted(rows[x].unique())
    if len(waves) > 1 and (waves.nunique() == 1).all() and waves.max().max() > 1:
        counts = waves.first().loc[_far_enough_apart(list(waves.first().index))]
        axes.set_xticks(
            counts.index, [f"{size:.0f}\n{n:.2f}" for size, n in counts.items()], fontsize=7
        )
        axes.set_xlabel(f"{x}, and waves of tiles")
        return rows[x]
    axes.set_xlabel(x)
    if len(sizes) > MOST_TICKS:
        plain_log_axis(axes, "x", base=2)
        return rows[x]
    # In full: 50257 and 50304 differ.
    axes.set_xticks(range(len(sizes)), [f"{size:,.0f}" for size in sizes])
    return rows[x].map(sizes.index)


def _far_enough_apart(sizes: Sequence[float]) -> list[float]:
    """Picks from ascending sizes those whose labels do not overlap."""
    kept = [sizes[0]]
    for size in sizes:
        if size - kept[-1] >= (sizes[-1] - sizes[0]) / (1.5 * MOST_TICKS):
            kept.append(size)
    return kept


def _interval(rows: pd.DataFrame, rate: Rate) -> tuple[pd.Series, ...]:
    work = rows[rate.column] * rows["time_us"]
    return tuple(work / rows[column] for column in ("time_high_us", "time_low_us"))


def _datasheet(line: Any, rows: pd.DataFrame, rate: Rate) -> None:
    if rate.peak and rows[rate.column].max() > NEAR_PEAK * rate.peak:
        line(rate.peak, color=GREY, linestyle=":", label=f"datasheet, {rate.peak:,.0f} {rate.unit}")


def _lines(axes: Any, rows: pd.DataFrame, x: str, rate: Rate, style: Style) -> None:
    _datasheet(axes.axhline, rows, rate)
    rows = rows.assign(place=_along(rows, x, axes))
    sns.lineplot(
        rows,
        x="place",
        y=rate.column,
        style="series",
        markers=style.markers,
        dashes={series: (4, 2) if series == "floor" else "" for series in style.colours},
        markersize=8,
        errorbar=None,
        ax=axes,
        **style.of(rows),
    )
    axes.vlines(rows["place"], *_interval(rows, rate), colors=rows["series"].map(style.colours))
    axes.set_ylabel(f"useful {rate.unit}")


def _bars(axes: Any, rows: pd.DataFrame, rate: Rate, style: Style) -> None:
    """Draws a single shape as bars, each labelled with its time and name."""
    _datasheet(axes.axvline, rows, rate)
    rows = rows.sort_values(rate.column)
    for place, row in enumerate(rows.to_dict("records")):
        series, value = row["series"], row[rate.column]
        axes.barh(place, value, color=style.colours[series])
        box = {"facecolor": "white", "alpha": 0.85, "pad": 1, "linewidth": 0}
        axes.annotate(
            f"{row['time_us']:,.1f} µs  {series}",
            (0, place),
            (4, 0),
            textcoords="offset points",
            va="center",
            bbox=box,
            fontsize=8,
            in_layout=False,
        )
    axes.hlines(range(len(rows)), *_interval(rows, rate), colors=GREY)
    spare = 0.6 + max(0, 3 - len(rows)) / 2
    axes.set(ylim=(-spare, len(rows) - 1 + spare), yticks=[], xlabel=f"useful {rate.unit}")


def _contest(best: pd.DataFrame, rate: Rate, notes: list[str]) -> pd.DataFrame:
    """Leaves out those of our series that are far behind, and lists them in a note."""
    contest = best[best["kind"] != "floor"]
    top = contest.groupby(["race", "mode"])[rate.column].transform("max")
    close = set(contest[contest[rate.column] >= SHOWN_SHARE * top]["series"])
    shown = (best["kind"] != "own") | best["series"].isin(close)
    slow = best[~shown].groupby("series")[rate.column].max().sort_values(ascending=False)
    if not slow.empty:
        listed = [f"{series} {value:,.{2 * (value < 10)}f}" for series, value in slow.items()]
        if len(slow) > MOST_NAMED:
            listed[MOST_NAMED:] = [f"and {len(slow) - MOST_NAMED} more"]
        notes.append(f"Far slower and not drawn, at their best {rate.unit}: {', '.join(listed)}.")
    return best[shown]


def _shared_options(best: pd.DataFrame) -> str:
    first, *others = (json.loads(text).items() for text in best["options"].unique())
    options = ", ".join(f"{k} {v}" for k, v in first if all((k, v) in each for each in others))
    cache = [f"Cache: {state}." for state in best["cache"].dropna().unique()]
    return " ".join((": ".join(filter(None, (best["operation"].iloc[0], options))) + ".", *cache))


def _panels(best: pd.DataFrame) -> tuple[str, list[tuple[str, pd.DataFrame]]]:
    """The dimension along x, and the title and rows of each row of panels."""
    x, *_ = dimensions = dimensions_of(best)
    if best[x].nunique() == 1:
        x = max(dimensions, key=lambda dimension: best[dimension].nunique())
    if best["problem"].notna().any():
        races = (rows for _, rows in best.groupby("race", sort=False))
        return x, [(case_name(rows.iloc[0], "\n"), rows) for rows in races]
    panels, fixed = [], [dimension for dimension in dimensions if dimension != x]
    for _, rows in best.groupby(fixed or (lambda _: ""), sort=False):
        same = (name for name in dimensions if name != x or rows[x].nunique() == 1)
        panels.append((", ".join(f"{name}={rows[name].iloc[0]:.0f}" for name in same), rows))
    return x, panels


def plot_bandwidth(timings: pd.DataFrame, roofs: pd.DataFrame, style: Style, folder: Path) -> None:
    """`timings` are those of one experiment."""
    best, name = leaders(timings), timings["experiment"].iloc[0]
    if best.empty:
        return
    roofs = roofs.dropna(subset="value")
    rate = _rate(best, best["device"].iloc[0], roofs)
    best = best.dropna(subset=rate.column)
    notes = ["Each series at its best tuning; thin lines are 95% intervals."]
    if "floor" in set(best["kind"]):
        notes[0] += " The floor only moves the bytes."
    best = _contest(best, rate, notes)
    x, panels = _panels(best)
    has_lines = any(rows[x].nunique() > 1 for _, rows in panels)
    best = readable(best, notes, MOST_COLOURS if has_lines else MOST_BARS)
    notes.append(_shared_options(best))

    modes = [mode for mode in MODES if mode in set(best["mode"])]
    x, panels = _panels(best)
    height = 3.9 if has_lines else max(2.4, 1.2 + 0.24 * best["series"].nunique())
    for first in range(0, len(panels), MOST_PANEL_ROWS):
        page = panels[first : first + MOST_PANEL_ROWS]
        figure, grid = new_figure(len(page), len(modes), height=height, sharex="row", sharey="row")
        for row_of_axes, (label, rows) in zip(grid, page, strict=True):
            for axes, mode in zip(row_of_axes, modes, strict=True):
                if rows[x].nunique() > 1:
                    _lines(axes, rows[rows["mode"] == mode], x, rate, style)
                else:
                    _bars(axes, rows[rows["mode"] == mode], rate, style)
                axes.set_title(", ".join(filter(None, (mode, label))))
        parts = [rate.plot, name] + ([str(first // MOST_PANEL_ROWS + 1)] if first else [])
        title = f"{name}: how much of the card's {rate.plot} does each kernel use?"
        title += _bound_by_launches(best, roofs)
        save(figure, title, style, folder / file_stem(*parts), notes)
