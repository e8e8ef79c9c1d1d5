"""The roofline: each series at its best, under the measured roofs."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns

from ridgepoint.report.style import GREY, Style, new_figure, plain_log_axis, readable, save
from ridgepoint.tables.rank import MODES, leaders

ROOM_FOR_LABELS = 24  # The roofs go on this far beyond the last point.
PLACE = {"x": "flops_per_byte", "y": "tflop_per_s"}


def _by_series(axes: Any, best: pd.DataFrame, style: Style) -> None:
    # Peers are drawn larger and underneath, so that a close race hides neither side.
    for is_ours, rows in best.groupby(best["kind"] == "own"):
        look = {"style": "series", "markers": style.markers, "s": 45 if is_ours else 150}
        sns.scatterplot(rows, **PLACE, **look, **style.of(rows), zorder=3, ax=axes)


def _by_operation(axes: Any, best: pd.DataFrame) -> None:
    """Draws a colour for each operation and a marker for each role, since there are too many
    series to tell apart."""
    best = best[best["kind"] != "reference"].sort_values("time_us")
    leads = ~best.duplicated(["race", "kind"])
    ours = best["kind"] == "own"
    roles = {
        "the best peer": (best[leads & ~ours], {"marker": "^", "s": 170, "facecolors": "none"}),
        "our other variants": (best[~leads & ours], {"marker": ".", "s": 40, "alpha": 0.6}),
        "our best": (best[leads & ours], {"marker": "o", "s": 40}),
    }
    operations = sorted(set(best["operation"]))
    for operation, colour in zip(
        operations, sns.color_palette("colorblind", len(operations)), strict=True
    ):
        axes.scatter([], [], marker="s", color=colour, label=operation)
        for rows, look in roles.values():
            rows = rows[rows["operation"] == operation]
            axes.scatter(rows[PLACE["x"]], rows[PLACE["y"]], color=colour, zorder=3, **look)
    for role, (_, look) in roles.items():
        axes.scatter([], [], color=GREY, label=role, **look)


def plot_roofline(timings: pd.DataFrame, roofs: pd.DataFrame, style: Style, folder: Path) -> None:
    best = leaders(timings[timings["kind"] != "floor"])
    if best.empty:
        return
    mode = next(mode for mode in MODES if mode in set(best["mode"]))
    best = best[best["mode"] == mode]
    notes = [f"One point for each shape: the best tuning, {mode}."]
    one_operation = best["operation"].nunique() == 1
    if one_operation:
        best = readable(best, notes)
    figure, ((axes,),) = new_figure(1, 1, width=7.5)
    figure.set_figheight(6)

    limits = {row["roof"]: row for row in roofs[roofs["status"] == "ok"].to_dict("records")}
    left = min(4, best["flops_per_byte"].min() / 2)
    intensity = np.geomspace(left, max(4096, best["flops_per_byte"].max() * ROOM_FOR_LABELS), 400)
    read = limits.get("read")
    for name in ("fp32", "fp16", "fp8") if read else ():
        if read is None or name not in limits:
            continue
        for column, look in (("value", "-"), ("datasheet", ":")):
            height = np.minimum(limits[name][column], intensity * read[column] / 1000)
            if not np.isnan(height).all():
                label = "measured roofs" if column == "value" else "datasheet"
                axes.plot(intensity, height, look, color=GREY, linewidth=1.2, label=label)
        value = limits[name]["value"]
        text = f"{name.upper()} {value:,.0f} TFLOP/s"
        axes.annotate(
            text, (intensity[-1], value), (-3, -12), textcoords="offset points", ha="right"
        )
    if read:
        place = (left, left * read["value"] / 1000)
        text = f"read {read['value']:,.0f} GB/s"
        axes.annotate(text, place, (6, -8), textcoords="offset points")

    if one_operation:
        _by_series(axes, best, style)
    else:
        _by_operation(axes, best)
    plain_log_axis(axes, "x", base=2)
    plain_log_axis(axes, "y")
    axes.set(xlim=(left, intensity[-1]), xlabel="useful FLOPs per useful byte", ylabel="TFLOP/s")
    save(
        figure, "How far is each kernel from the card's limits?", style, folder / "roofline", notes
    )
