"""Time against each tunable of each variant."""

import json
import math
from pathlib import Path
from typing import Any

import pandas as pd
import seaborn as sns

from ridgepoint.report.style import Style, file_stem, new_figure, readable, save
from ridgepoint.report.summary import case_name
from ridgepoint.tables.rank import MODES, timed, tunables

MOST_SHAPES, MOST_TICKS = 4, 10


def _order(value: Any) -> tuple[bool, Any]:
    return isinstance(value, str), value


def _plot_one(rows: pd.DataFrame, name: str, style: Style, folder: Path) -> None:
    experiment, variant = rows["experiment"].iloc[0], rows["variant"].iloc[0]
    values = [json.loads(params)[name] for params in rows["params"]]
    ticks = sorted(set(values), key=_order)
    places = {tick: place for place, tick in enumerate(ticks)}
    notes = ["Each point is the best over all other tunables."]
    rows = readable(rows.assign(tick=[places[value] for value in values]), notes)
    rows = rows.assign(shape=[case_name(row, "\n") for row in rows.to_dict("records")])
    best = rows.groupby(["shape", "mode", "series", "tick"], as_index=False, sort=False)[
        "time_us"
    ].min()

    shapes = list(rows["shape"].unique())
    if len(shapes) > MOST_SHAPES:
        notes.append(f"{MOST_SHAPES} of {len(shapes)} shapes are drawn; timings.parquet has all.")
        shapes = [shapes[i * (len(shapes) - 1) // (MOST_SHAPES - 1)] for i in range(MOST_SHAPES)]
    figure, (panels,) = new_figure(1, len(shapes), width=3.3 if len(shapes) > 1 else 5)
    for axes, shape in zip(panels, shapes, strict=True):
        of_shape = best[best["shape"] == shape]
        modes = [mode for mode in MODES if mode in set(of_shape["mode"])]
        sns.lineplot(
            of_shape,
            x="tick",
            y="time_us",
            style="mode",
            style_order=modes,
            markers=True,
            markersize=7 if len(ticks) <= 2 * MOST_TICKS else 4,
            errorbar=None,
            ax=axes,
            **style.of(of_shape),
        )
        marked = range(0, len(ticks), math.ceil(len(ticks) / MOST_TICKS))
        labels = [str(ticks[place]) or "none" for place in marked]
        axes.set_xticks(marked, labels, rotation=30 if len("".join(labels)) > 24 else 0)
        axes.set(title=shape, xlabel=name, ylabel="µs a call", xlim=(-0.4, len(ticks) - 0.6))
    title = f"{experiment}: which value of {name} is fastest for {variant}?"
    save(figure, title, style, folder / file_stem("time", experiment, variant, name), notes)


def plot_tunables(timings: pd.DataFrame, style: Style, folder: Path) -> None:
    """`timings` are those of one experiment."""
    ours = timed(timings[timings["kind"] == "own"])
    for _, rows in ours.groupby("variant", sort=False):
        for name in tunables(rows):
            # One that only tells series apart is seen in the other plots.
            if any(name in tunables(of_series) for _, of_series in rows.groupby("series")):
                _plot_one(rows, name, style, folder)
