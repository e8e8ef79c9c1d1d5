"""Time over the two tunables of a variant that matter most."""

import json
from pathlib import Path
from typing import Any

import pandas as pd
import seaborn as sns

from ridgepoint.report.cells import case_name
from ridgepoint.report.plot import Plot, wrapped
from ridgepoint.report.style import Style, file_stem
from ridgepoint.report.tunables import in_order, some_races
from ridgepoint.tables.rank import in_strictest_mode, timed, tunables

MOST_LABELLED, DARKEST = 120, 1.5  # Cells; and times the best time.


def _sway(rows: pd.DataFrame, values: Any) -> float:
    """How much the best time depends on a tunable."""
    best = rows.groupby([rows["race"], values.astype(str)])["time_us"].min().groupby("race")
    return float((best.max() / best.min()).mean())


def _plot_one(rows: pd.DataFrame, swept: list[str], style: Style, folder: Path) -> None:
    params = pd.DataFrame(map(json.loads, rows["params"]), rows.index, dtype=object)
    across, down = sorted(swept, key=lambda name: -_sway(rows, params[name]))[:2]
    columns, index = (sorted(set(params[name]), key=in_order) for name in (across, down))
    notes = ["Each cell is the best over all other tunables. An empty one was not timed."]
    races = some_races(rows, notes)
    width, height = (min(12, 2 + size * len(v)) for size, v in ((0.6, columns), (0.3, index)))
    plot = Plot(len(races), 2, max(4, width), height)
    for axes, race in zip(plot.panels, races, strict=True):
        race_rows = rows[rows["race"] == race]
        cells = [params[down].astype(str), params[across].astype(str)]
        times = race_rows.groupby(cells)["time_us"].min()
        table = times.unstack().reindex(index=[*map(str, index)], columns=[*map(str, columns)])
        sns.heatmap(
            table / times.min(),
            vmin=1,
            vmax=DARKEST,
            cmap="mako_r",
            annot=table if table.size <= MOST_LABELLED else False,
            fmt=",.1f",
            annot_kws={"fontsize": 8},
            cbar_kws={"label": "times the best", "extend": "max"},
            ax=axes,
        )
        axes.set(
            title=wrapped(f"{case_name(race_rows.iloc[0])}, {race_rows['mode'].iloc[0]}, µs", 40)
        )
        axes.tick_params(axis="y", rotation=0)
        axes.grid(False)
    experiment, variant = rows["experiment"].iloc[0], rows["variant"].iloc[0]
    title = f"{experiment}: how do {across} and {down} work together in {variant}?"
    plot.save(
        folder / file_stem("heat", experiment, variant), title, [*notes, style.footnote], experiment
    )


def plot_heat_maps(timings: pd.DataFrame, style: Style, folder: Path) -> None:
    """`timings` are those of one experiment."""
    for _, rows in in_strictest_mode(timed(timings[timings["kind"] == "own"])).groupby("variant"):
        if len(swept := tunables(rows["params"])) > 1:
            _plot_one(rows, swept, style, folder)
