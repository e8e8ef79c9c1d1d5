"""Bandwidth against an operation's first dimension, with the peers, the floor and the datasheet."""

import json
from pathlib import Path
from typing import Any

import pandas as pd
import seaborn as sns

from ridgepoint.report.style import GREY, Style, file_stem, new_figure, plain_log_axis, save
from ridgepoint.tables.rank import MODES, leaders

MOST_PANEL_ROWS = 6
SHOWN_SHARE = 0.6  # Of the best bandwidth. Slower series would squeeze the contest into a line.


def dimensions_of(rows: pd.DataFrame) -> list[str]:
    """They stand between `shape` and `options`; those of other operations are empty."""
    names = list(rows.columns)
    between = names[names.index("shape") + 1 : names.index("options")]
    return [name for name in between if rows[name].notna().all()]


def _panel(axes: Any, rows: pd.DataFrame, x: str, peak: float | None, style: Style) -> None:
    if peak:
        axes.axhline(peak, color=GREY, linestyle=":", label=f"datasheet, {peak:,.0f} GB/s")
    sns.lineplot(
        rows,
        x=x,
        y="gb_per_s",
        style="series",
        markers=style.markers,
        dashes={series: (4, 2) if series == "floor" else "" for series in style.colours},
        markersize=8,
        errorbar=None,
        ax=axes,
        **style.of(rows),
    )
    ends = (rows["bytes"] / rows[column] / 1e3 for column in ("time_high_us", "time_low_us"))
    axes.vlines(rows[x], *ends, colors=[style.colours[series] for series in rows["series"]])
    plain_log_axis(axes, "x", base=2)
    if rows[x].nunique() <= 12:
        axes.set_xticks(sorted(rows[x].unique()))
    axes.set(xlabel=x, ylabel="useful GB/s")


def plot_bandwidth(timings: pd.DataFrame, peak: float | None, style: Style, folder: Path) -> None:
    """`timings` are those of one experiment."""
    best, name = leaders(timings), timings["experiment"].iloc[0]
    if best.empty:
        return
    x, *fixed = dimensions_of(best)
    contest = best[best["kind"] != "floor"]
    top = contest.groupby(["race", "mode"])["gb_per_s"].transform("max")
    close = set(contest[contest["gb_per_s"] >= SHOWN_SHARE * top]["series"])
    shown = (best["kind"] != "own") | best["series"].isin(close)
    slow = best[~shown].groupby("series")["gb_per_s"].max().sort_values(ascending=False)
    notes = [
        "Each series at its best tuning; bars are 95% intervals. The floor only moves the bytes."
    ]
    if not slow.empty:
        listed = ", ".join(f"{series} {value:,.0f}" for series, value in slow.items())
        notes.append(f"Far slower and not drawn, at their best GB/s: {listed}.")
    options = ", ".join(f"{k} {v}" for k, v in json.loads(best["options"].iloc[0]).items())
    notes.append(f"{best['operation'].iloc[0]}{': ' * bool(options)}{options}.")

    best = best[shown]
    modes = [mode for mode in MODES if mode in set(best["mode"])]
    labels = best[fixed].apply(lambda row: "".join(f", {d}={row[d]:.0f}" for d in fixed), axis=1)
    groups = list(best.groupby(labels if fixed else lambda _: "", sort=False))
    for first in range(0, len(groups), MOST_PANEL_ROWS):
        page = groups[first : first + MOST_PANEL_ROWS]
        figure, grid = new_figure(len(page), len(modes), sharey="row")
        for panels, (label, rows) in zip(grid, page, strict=True):
            for axes, mode in zip(panels, modes, strict=True):
                _panel(axes, rows[rows["mode"] == mode], x, peak, style)
                axes.set_title(f"{mode}{label}")
        parts = ["bandwidth", name] + [str(first // MOST_PANEL_ROWS + 1)] * (first > 0)
        title = f"{name}: how much of the card's bandwidth does each kernel use?"
        save(figure, title, style, folder / file_stem(*parts), notes)
