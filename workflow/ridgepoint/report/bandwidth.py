"""Bandwidth against the swept dimension, with the peers, the floor and the datasheet.

An experiment that is bound by arithmetic gets its FLOP rate instead.
"""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import seaborn as sns

from ridgepoint.report.style import GREY, Style, file_stem, new_figure, plain_log_axis, save
from ridgepoint.tables.datasheet import datasheet
from ridgepoint.tables.rank import MODES, leaders

MOST_PANEL_ROWS, MOST_TICKS = 6, 12
NEAR_PEAK = 0.1  # Further below the datasheet than this, its line would flatten all else.
SHOWN_SHARE = 0.6  # Of the best bandwidth. Slower series would squeeze the contest into a line.


def dimensions_of(rows: pd.DataFrame) -> list[str]:
    """They stand between `shape` and `options`; those of other operations are empty."""
    names = list(rows.columns)
    between = names[names.index("shape") + 1 : names.index("options")]
    return [name for name in between if rows[name].notna().all()]


@dataclass(frozen=True)
class Rate:
    """What is drawn. `peak` is the datasheet's."""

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
    """Says so where a launch takes longer than the bytes or the arithmetic, in every race."""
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
        counts = waves.first().iloc[:: math.ceil(len(waves) / MOST_TICKS)]
        axes.set_xticks(
            counts.index, [f"{size:.0f}\n{n:.2f}" for size, n in counts.items()], fontsize=7
        )
        axes.set_xlabel(f"{x}, and waves of tiles")
        return rows[x]
    axes.set_xlabel(x)
    if len(sizes) > MOST_TICKS:
        plain_log_axis(axes, "x", base=2)
        return rows[x]
    axes.set_xticks(range(len(sizes)), [f"{size:,.0f}" for size in sizes])  # 50257 is not 50304.
    return rows[x].map(sizes.index)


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
    """For a single shape, with the time and the name written on each bar."""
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
    axes.set(yticks=[], xlabel=f"useful {rate.unit}")


def plot_bandwidth(timings: pd.DataFrame, roofs: pd.DataFrame, style: Style, folder: Path) -> None:
    """`timings` are those of one experiment."""
    best, name = leaders(timings), timings["experiment"].iloc[0]
    if best.empty:
        return
    roofs = roofs.dropna(subset="value")
    rate = _rate(best, best["device"].iloc[0], roofs)
    best = best.dropna(subset=rate.column)
    x, *fixed = dimensions = dimensions_of(best)
    if best[x].nunique() == 1:
        x = max(dimensions, key=lambda dimension: best[dimension].nunique())
        fixed = [dimension for dimension in dimensions if dimension != x]
    contest = best[best["kind"] != "floor"]
    top = contest.groupby(["race", "mode"])[rate.column].transform("max")
    close = set(contest[contest[rate.column] >= SHOWN_SHARE * top]["series"])
    shown = (best["kind"] != "own") | best["series"].isin(close)
    slow = best[~shown].groupby("series")[rate.column].max().sort_values(ascending=False)
    notes = ["Each series at its best tuning; thin lines are 95% intervals."]
    if "floor" in set(best["kind"]):
        notes[0] += " The floor only moves the bytes."
    if not slow.empty:
        listed = ", ".join(
            f"{series} {value:,.{2 * (value < 10)}f}" for series, value in slow.items()
        )
        notes.append(f"Far slower and not drawn, at their best {rate.unit}: {listed}.")
    options = ", ".join(f"{k} {v}" for k, v in json.loads(best["options"].iloc[0]).items())
    notes.append(f"{best['operation'].iloc[0]}{': ' * bool(options)}{options}.")

    best = best[shown]
    modes = [mode for mode in MODES if mode in set(best["mode"])]
    labels = best[fixed].apply(lambda row: "".join(f", {d}={row[d]:.0f}" for d in fixed), axis=1)
    groups = list(best.groupby(labels if fixed else lambda _: "", sort=False))
    for first in range(0, len(groups), MOST_PANEL_ROWS):
        page = groups[first : first + MOST_PANEL_ROWS]
        figure, grid = new_figure(len(page), len(modes), sharex="row", sharey="row")
        for panels, (label, rows) in zip(grid, page, strict=True):
            for axes, mode in zip(panels, modes, strict=True):
                of_mode = rows[rows["mode"] == mode]
                if rows[x].nunique() > 1:
                    _lines(axes, of_mode, x, rate, style)
                    axes.set_title(f"{mode}{label}")
                else:
                    _bars(axes, of_mode, rate, style)
                    axes.set_title(f"{mode}, {x}={rows[x].iloc[0]:.0f}{label}")
        parts = [rate.plot, name] + [str(first // MOST_PANEL_ROWS + 1)] * (first > 0)
        title = f"{name}: how much of the card's {rate.plot} does each kernel use?"
        title += _bound_by_launches(best, roofs)
        save(figure, title, style, folder / file_stem(*parts), notes)
