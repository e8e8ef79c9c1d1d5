"""Each shape against the limit that binds it: its bandwidth, or else its rate of arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ridgepoint.errors import first_few
from ridgepoint.report.cells import case_name, dimensions_of, point_text, shared_options
from ridgepoint.report.limits import Limits
from ridgepoint.report.plot import Plot, horizontal_bars, log_axis, wrapped
from ridgepoint.report.style import GREY, MOST_COLOURS, Style, file_stem, readable
from ridgepoint.tables.rank import MODES, leaders

MOST_PANEL_ROWS, MOST_TICKS, MOST_BARS, MOST_NAMED = 6, 12, 20, 8
DASHES = {"own": "-", "peer": "-."}  # Other kinds are plainly dashed.
FULL_WAVES = 0.95  # Tiles that fill this share of their waves count as whole waves.
NEAR_PEAK = 0.1  # The limits are drawn only if some result reaches this share of them.
SHOWN_SHARE = 0.6  # Series below this share of the best are left out: they would flatten the plot.


@dataclass(frozen=True)
class Rate:
    """The quantity that a plot shows."""

    plot: str
    column: str
    unit: str


BANDWIDTH = Rate("bandwidth", "gb_per_s", "GB/s")
THROUGHPUT = Rate("throughput", "tflop_per_s", "TFLOP/s")


def _bound_by_launches(best: pd.DataFrame, limits: Limits) -> str:
    """A sentence for the title if, in every race, a launch takes longer than the bytes or the
    arithmetic."""
    times = list(map(limits.times_us, best.to_dict("records")))
    if not {"launch", "memory"} <= times[0].keys():
        return ""
    work_us = max(time for each in times for limit, time in each.items() if limit != "launch")
    if work_us > times[0]["launch"]:
        return ""
    launch = f"an empty one takes {times[0]['launch']:.2f} µs"
    return f" Bound by launches: {launch}, and the work {work_us:.2f} µs at the roof."


def _crosses_waves(rows: pd.DataFrame, x: str) -> bool:
    """Whether all of our series tile alike, and their tiles fill more than one wave somewhere."""
    waves = rows.dropna(subset="waves").groupby(x)["waves"]
    return bool(len(waves) > 1 and (waves.nunique() == 1).all() and waves.max().max() > 1)


def _along(rows: pd.DataFrame, x: str, axes: Axes) -> pd.Series:
    """Sets up the x axis, and gives each row's place on it."""
    sizes = sorted(rows[x].unique())
    if _crosses_waves(rows, x):
        waves = rows.dropna(subset="waves").groupby(x)["waves"].first()
        counts = waves.loc[_far_enough_apart(list(waves.index))]
        axes.set_xticks(
            counts.index, [f"{size:.0f}\n{n:.2f}" for size, n in counts.items()], fontsize=8
        )
        axes.set_xlabel(f"{x}, and waves of tiles")
        return rows[x]
    axes.set_xlabel(x)
    if len(sizes) > MOST_TICKS:
        log_axis(axes, "x", sizes[0] / 1.2, sizes[-1] * 1.2)
        return rows[x]
    # In full: 50257 and 50304 differ.
    axes.set_xticks(range(len(sizes)), [f"{size:,.0f}" for size in sizes])
    return rows[x].map(sizes.index)


def _far_enough_apart(sizes: Sequence[float]) -> list[float]:
    """Picks from ascending sizes those whose labels do not overlap."""
    kept = [sizes[0]]
    for size in sizes:
        if size - kept[-1] >= (sizes[-1] - sizes[0]) / MOST_TICKS:
            kept.append(size)
    return kept


def _interval(rows: pd.DataFrame, rate: Rate) -> tuple[pd.Series, ...]:
    work = rows[rate.column] * rows["time_us"]
    return tuple(work / rows[column] for column in ("time_high_us", "time_low_us"))


@dataclass(frozen=True)
class _Page:
    plot: Plot
    rate: Rate
    limits: Limits
    style: Style

    def _limits(self, axes: Axes, rows: pd.DataFrame, is_upright: bool) -> None:
        roof = "read" if self.rate is BANDWIDTH else rows["roof"].iloc[0]
        for name, values, dashes in (
            ("measured roof", self.limits.measured, "-"),
            ("datasheet", self.limits.datasheet, ":"),
        ):
            if roof in values and rows[self.rate.column].max() > NEAR_PEAK * values[roof]:
                draw = axes.axvline if is_upright else axes.axhline
                line = draw(values[roof], color=GREY, linestyle=dashes, linewidth=1.2)
                self.plot.legend[f"{name}, {values[roof]:,.0f} {self.rate.unit}"] = line

    def _without_waves(self, axes: Axes, rows: pd.DataFrame, x: str) -> None:
        """Draws the rate that a perfect Stream-K would reach: its time is a straight line through
        the times of unsplit tiles at whole waves."""
        tiled = rows.dropna(subset="waves").sort_values(x)
        is_full = tiled["waves"] >= FULL_WAVES * np.ceil(tiled["waves"])
        whole = tiled[is_full & ~tiled["splits_k"].astype(bool)].groupby(x)["time_us"].min()
        compares_schedules = tiled["series"].nunique() > 1 and tiled["splits_k"].any()
        if len(whole) > 1 and compares_schedules:
            times = np.polyval(np.polyfit(whole.index, whole, 1), tiled[x].astype(float))
            rates = tiled[self.rate.column] * tiled["time_us"] / times
            label = "if time followed the work, as at whole waves"
            self.plot.draw(axes, tiled[x], rates, label, color="black", linestyle="--", lw=1)

    def lines(self, axes: Axes, rows: pd.DataFrame, x: str) -> None:
        self._limits(axes, rows, is_upright=False)
        rows = rows.assign(place=_along(rows, x, axes))
        drawn = self.plot.series_lines(axes, rows, "place", self.rate.column, self.style, ms=7)
        for line, points in drawn:
            line.set(linestyle=DASHES.get(points["kind"].iloc[0], "--"))
            self.plot.legend.setdefault(points["series"].iloc[0], line)
            low, high = _interval(points, self.rate)
            axes.vlines(points["place"], low, high, colors=line.get_color())
        if _crosses_waves(rows, x):
            self._without_waves(axes, rows, x)
        axes.set_ylabel(f"useful {self.rate.unit}")

    def bars(self, axes: Axes, rows: pd.DataFrame) -> None:
        """Draws a single shape as bars, with their names and times beside the axes."""
        self._limits(axes, rows, is_upright=True)
        rows = rows.sort_values(self.rate.column, ascending=False)
        places, found = range(len(rows)), rows.to_dict("records")
        palette = {series: look.colour for series, look in self.style.looks.items()}
        drawn = horizontal_bars(
            axes, rows, x=self.rate.column, y="series", hue="series", palette=palette
        )
        self.plot.bars += zip((bar for (bar,) in drawn), map(point_text, found), strict=True)
        low, high = _interval(rows, self.rate)
        axes.hlines(places, low, high, colors="black")
        names = [f"{wrapped(row['series'])}, {row['time_us']:,.1f} µs" for row in found]
        axes.set_yticks(places, names, fontsize=8)
        spare = 0.6 + max(0, 3 - len(rows)) / 2
        axes.set(ylim=(len(rows) - 1 + spare, -spare), xlabel=f"useful {self.rate.unit}")
        axes.yaxis.grid(False)


def _contenders(best: pd.DataFrame, rate: Rate, notes: list[str]) -> pd.DataFrame:
    """Leaves out those of our series that are far behind, and lists them in a note."""
    contenders = best[best["kind"] != "floor"]
    top = contenders.groupby(["race", "mode"])[rate.column].transform("max")
    close = set(contenders[contenders[rate.column] >= SHOWN_SHARE * top]["series"])
    shown = (best["kind"] != "own") | best["series"].isin(close)
    slow = best[~shown].groupby("series")[rate.column].max().sort_values(ascending=False)
    if not slow.empty:
        listed = [f"{series} {value:,.{2 * (value < 10)}f}" for series, value in slow.items()]
        named = first_few(listed, MOST_NAMED)
        notes.append(f"Far slower and not drawn, at their best {rate.unit}: {named}.")
    return best[shown]


def _shared_options(best: pd.DataFrame) -> str:
    options = ", ".join(f"{name} {value}" for name, value in shared_options(best).items())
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


def _plot_rate(
    best: pd.DataFrame, rate: Rate, limits: Limits, style: Style, folder: Path, notes: list[str]
) -> None:
    name, best = best["experiment"].iloc[0], best.dropna(subset=rate.column)
    if best.empty:
        return
    notes.append("Each series at its best tuning; thin lines are 95% intervals.")
    if "floor" in set(best["kind"]):
        notes[-1] += " The floor only moves the bytes."
    if rate is BANDWIDTH and (set(best["cache"]) == {"resident"} or "warm" in set(best["mode"])):
        notes.append("Useful bytes include those found in L2, so a result can pass the roof.")
    best = _contenders(best, rate, notes)
    x, panels = _panels(best)
    has_lines = any(rows[x].nunique() > 1 for _, rows in panels)
    best = readable(best, notes, MOST_COLOURS if has_lines else MOST_BARS)
    notes += [_shared_options(best), style.footnote]
    title = f"{name}: how much of the card's {rate.plot} does each kernel use?"
    title += _bound_by_launches(best, limits)

    modes = [mode for mode in MODES if mode in set(best["mode"])]
    x, panels = _panels(best)
    cells = [(label, rows, mode) for label, rows in panels for mode in modes]
    columns = len(modes) if len(modes) > 1 else 1 + (len(panels) > 3)
    height = 3.6 if has_lines else max(2.0, 1.1 + 0.22 * best["series"].nunique())
    most = MOST_PANEL_ROWS * columns
    for number, first in enumerate(range(0, len(cells), most), 1):
        page_cells = cells[first : first + most]
        plot = Plot(len(page_cells), columns, 4.6 if has_lines else 5.6, height)
        page, firsts = _Page(plot, rate, limits, style), dict[str, Axes]()
        for axes, (label, rows, mode) in zip(plot.panels, page_cells, strict=True):
            first_mode, is_swept = firsts.setdefault(label, axes), rows[x].nunique() > 1
            if first_mode is not axes:
                (axes.sharey if is_swept else axes.sharex)(first_mode)
            if not (rows := rows[rows["mode"] == mode]).empty:
                page.lines(axes, rows, x) if is_swept else page.bars(axes, rows)
            axes.set_title(wrapped(", ".join(filter(None, (mode, label))), 60))
        pages = [str(number)] if number > 1 else []
        plot.save(folder / file_stem(rate.plot, name, *pages), title, notes, name)


def plot_bandwidth(timings: pd.DataFrame, limits: Limits, style: Style, folder: Path) -> None:
    """`timings` are those of one experiment."""
    best = leaders(timings)
    rates = [
        THROUGHPUT if limits.is_bound_by_maths(r) else BANDWIDTH for r in best.to_dict("records")
    ]
    for rate, other in ((BANDWIDTH, THROUGHPUT), (THROUGHPUT, BANDWIDTH)):
        if rate in rates:
            rest = f"The shapes that are bound by {other.plot} have a plot of their own."
            notes = [rest] if other in rates else []
            _plot_rate(best[[each is rate for each in rates]], rate, limits, style, folder, notes)
