"""One experiment's roofline, zoomed so that each point's kernel and shape can be read.

All kernels of a shape have the same FLOPs per byte, so a shape is a column of points with its name
on top. Shapes whose columns would be too close go to different panels.
"""

import math
from itertools import pairwise
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.transforms import offset_copy

from ridgepoint.report.cells import case_name, point_text
from ridgepoint.report.limits import Limits
from ridgepoint.report.plot import Plot, log_axis, wrapped
from ridgepoint.report.roofline import AXIS_LABELS, X, Y, draw_roofs, points_of
from ridgepoint.report.style import Style, file_stem, readable

MOST_PANELS, MOST_COLUMNS = 12, 5  # The latter in one panel.
LEAST_RATIO = 1.25  # Between the FLOPs per byte of neighbouring columns.
MARKER_POINTS, PANEL_POINTS = 8, 200  # A marker's size, and about the height of a panel.


def _into_panels(races: list[pd.DataFrame]) -> list[list[pd.DataFrame]]:
    """Each race goes to the first panel in which all columns then stay apart."""
    panels: list[list[pd.DataFrame]] = []

    def has_room(panel: list[pd.DataFrame], race: pd.DataFrame) -> bool:
        places = [math.log(each[X].iloc[0]) for each in (*panel, race)]
        least = max(math.log(LEAST_RATIO), (places[-1] - places[0]) / MOST_COLUMNS)
        return len(panel) < MOST_COLUMNS and all(b - a >= least for a, b in pairwise(places))

    for race in sorted(races, key=lambda race: race[X].iloc[0]):
        if panel := next((each for each in panels if has_room(each, race)), None):
            panel.append(race)
        else:
            panels.append([race])
    return panels


def _top(rows: pd.DataFrame, limits: Limits) -> float:
    """The highest of the points and of the roofs above them."""
    roofs = [rows[Y].max()]
    for values in (limits.measured, limits.datasheet):
        if "read" in values:
            peak = max(values.get(name, math.inf) for name in rows["roof"].unique())
            roofs.append(min(peak, rows[X].max() * values["read"] / 1000))
    return float(max(roofs))


def _column(plot: Plot, axes: Axes, race: pd.DataFrame, style: Style) -> None:
    """A point that would cover a faster one steps to the right, where the roof is no lower."""
    bottom, top = axes.get_ylim()
    apart = (top / bottom) ** (MARKER_POINTS / PANEL_POINTS)
    lowest: dict[int, float] = {}  # The last point at each step.
    axes.axvline(race[X].iloc[0], color="#bbbbbb", linewidth=0.6, zorder=1)
    for row in race.sort_values(Y, ascending=False).to_dict("records"):
        step = next(i for i in range(len(race)) if lowest.get(i, math.inf) > apart * row[Y])
        lowest[step] = row[Y]
        shifted = offset_copy(axes.transData, plot.figure, step * MARKER_POINTS, units="points")
        look = style.looks[row["series"]].options | {"linestyle": "", "markersize": 7, "zorder": 3}
        plot.draw(
            axes, [row[X]], [row[Y]], row["series"], [point_text(row)], transform=shifted, **look
        )


def _panel(plot: Plot, axes: Axes, races: list[pd.DataFrame], limits: Limits, style: Style) -> None:
    rows = pd.concat(races)
    margin = max(LEAST_RATIO, (rows[X].max() / rows[X].min()) ** 0.12)
    log_axis(axes, "x", rows[X].min() / margin, rows[X].max() * margin**1.6)
    bottom, top = rows[Y].min(), _top(rows, limits)
    margin = max(1.15, (top / bottom) ** 0.06)
    log_axis(axes, "y", bottom / margin, top * margin)
    axes.xaxis.grid(False)
    for race in races:
        _column(plot, axes, race, style)
        name = wrapped(case_name(race.iloc[0], "\n"), 30)
        slant = {"rotation": 30, "ha": "left"} if len(races) > 1 else {"ha": "center"}
        place = {"xycoords": ("data", "axes fraction"), "textcoords": "offset points"}
        axes.annotate(name, (race[X].iloc[0], 1), (0, 4), **place, **slant, fontsize=8)  # type: ignore[arg-type]
    draw_roofs(plot, axes, limits, rows["roof"].unique())
    axes.set(**AXIS_LABELS)


def plot_zoomed_roofline(timings: pd.DataFrame, limits: Limits, style: Style, folder: Path) -> None:
    """`timings` are those of one experiment."""
    if (best := points_of(timings)).empty:
        return
    name, mode = best["experiment"].iloc[0], best["mode"].iloc[0]
    notes = [
        f"Each series at its best tuning, {mode}. Points that would overlap stand side by side."
    ]
    best = readable(best, notes)
    panels = _into_panels([race for _, race in best.groupby("race", sort=False)])
    if len(panels) > MOST_PANELS:
        drawn = sum(map(len, panels := panels[:MOST_PANELS]))
        notes.append(f"{drawn} of {best['race'].nunique()} shapes are drawn; the report has all.")
    is_wide = any(len(panel) > 1 for panel in panels) or len(panels) == 1
    plot = Plot(len(panels), 2 if is_wide and len(panels) <= 8 else 3, 5.4 if is_wide else 3, 4)
    for axes, races in zip(plot.panels, panels, strict=True):
        _panel(plot, axes, races, limits, style)
    plot.legend = {s: plot.legend[s] for s in style.looks if s in plot.legend} | plot.legend
    title = f"{name}: how far is each kernel from the card's limits?"
    plot.save(folder / file_stem("roofline", name), title, [*notes, style.footnote], name)
