"""The roofline of a whole run: each series at its best, under the measured roofs."""

import itertools
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ridgepoint.report.cells import point_text
from ridgepoint.report.limits import Limits
from ridgepoint.report.plot import Plot, log_axis
from ridgepoint.report.style import GREY, Style, readable, style_of
from ridgepoint.tables.rank import in_strictest_mode, leaders, timed

X, Y = "flops_per_byte", "tflop_per_s"
AXIS_LABELS = {"xlabel": "useful FLOPs per useful byte", "ylabel": "TFLOP/s"}
_OPERATION_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9")
_ROLES: dict[str, dict[str, Any]] = {
    "the best peer": {"markersize": 12, "markerfacecolor": "none"},
    "our other variants": {"markersize": 3, "alpha": 0.6},
    "our best": {"markersize": 6},
}


def points_of(timings: pd.DataFrame) -> pd.DataFrame:
    """The leaders that compute something, each in its experiment's strictest mode."""
    computes = (timings["kind"] != "floor") & (timings["flops"].fillna(0) > 0)
    return in_strictest_mode(leaders(timings[computes]))


def draw_roofs(plot: Plot, axes: Axes, limits: Limits, names: Collection[str]) -> None:
    """Draws them across the axes, whose limits must be set. Their names stand outside the axes,
    where no line or point can cross them."""
    if "read" not in limits.measured:
        return
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    for label, values, dashes in (
        ("measured", limits.measured, "-"),
        ("datasheet", limits.datasheet, ":"),
    ):
        if "read" not in values:
            continue
        for peak in [values[name] for name in names if name in values] or [np.inf]:
            x = np.array([left, np.clip(1000 * peak / values["read"], left, right), right])
            look: dict[str, Any] = {"color": GREY, "linestyle": dashes, "linewidth": 1.2}
            text = f"{label} roof, reading {values['read']:,.0f} GB/s"
            plot.draw(axes, x, np.minimum(peak, x * values["read"] / 1000), text, **look)
    reached = min(top, right * limits.measured["read"] / 1000)
    for name in names:
        if bottom < (peak := limits.measured.get(name, 0)) < reached:
            place = {"xycoords": ("axes fraction", "data"), "textcoords": "offset points"}
            text = f"{name.upper()} {peak:,.0f}"
            axes.annotate(text, (1, peak), (4, 0), **place, va="center", fontsize=8)  # type: ignore[arg-type]


def _points(plot: Plot, rows: pd.DataFrame, label: str = "", **look: Any) -> None:
    texts = [f"{row['experiment']}: {point_text(row)}" for row in rows.to_dict("records")]
    plot.draw(plot.panels[0], rows[X], rows[Y], label, texts, linestyle="", **look)


def _by_series(plot: Plot, best: pd.DataFrame, style: Style) -> None:
    """Peers are drawn larger and underneath, so that a close race hides neither side."""
    for series, look, rows in style_of(style, best).in_order(best):
        size, level = (6, 4) if rows["kind"].iloc[0] == "own" else (11, 3)
        _points(plot, rows, series, **look.options, markersize=size, zorder=level)


def _by_operation(plot: Plot, best: pd.DataFrame) -> None:
    """Draws a colour and a marker for each operation and a size for each role, since there are
    too many series to tell apart."""
    best = best[best["kind"] != "reference"].sort_values("time_us")
    leads, ours = ~best.duplicated(["race", "kind"]), best["kind"] == "own"
    roles = (best[leads & ~ours], best[~leads & ours], best[leads & ours])
    looks = zip(itertools.cycle(_OPERATION_COLOURS), itertools.cycle("osD^vP<"))
    for operation, (colour, marker) in zip(sorted(set(best["operation"])), looks, strict=False):
        plot.legend[operation] = Line2D([], [], color=colour, marker=marker, linestyle="")
        for rows, look in zip(roles, _ROLES.values(), strict=True):
            _points(plot, rows[rows["operation"] == operation], color=colour, marker=marker, **look)
    plot.legend[" "] = Patch(visible=False)
    for role, look in _ROLES.items():
        plot.legend[role] = Line2D([], [], color=GREY, marker="o", linestyle="", **look)


def plot_roofline(timings: pd.DataFrame, limits: Limits, style: Style, folder: Path) -> None:
    if (best := points_of(timings)).empty:
        return
    notes = [f"One point for each shape: the best tuning, {' or '.join(best['mode'].unique())}."]
    if without := sorted(set(timed(timings[timings["flops"].fillna(0) == 0])["operation"])):
        notes.append(f"With no FLOPs, and so only in the bandwidth plots: {', '.join(without)}.")
    plot = Plot(width=7.5, height=5.1)
    if best["operation"].nunique() == 1:
        _by_series(plot, best := readable(best, notes), style)
    else:
        _by_operation(plot, best)
    (axes,), roofs = plot.panels, ("fp32", "fp16", "fp8")
    peaks = [each.get(name, 0) for each in (limits.measured, limits.datasheet) for name in roofs]
    log_axis(axes, "x", min(4, best[X].min() / 2), max(2048, best[X].max() * 2))
    log_axis(axes, "y", best[Y].min() / 2, 1.5 * max(best[Y].max(), *peaks))
    draw_roofs(plot, axes, limits, roofs)
    axes.set(**AXIS_LABELS)
    title = "How far is each kernel from the card's limits?"
    plot.save(folder / "roofline", title, [*notes, style.footnote])
