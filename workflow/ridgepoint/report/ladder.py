"""Each operation's variants from the naive one to the best, beside the best peer and the floor."""

from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes

from ridgepoint.report.cells import point_text
from ridgepoint.report.plot import Plot, log_axis, wrapped
from ridgepoint.report.style import Style, style_of
from ridgepoint.tables.rank import MODES, leaders, timed

MOST_PANELS, MOST_COLUMNS, MOST_RUNGS = 6, 2, 12


def _longest_ladders(best: pd.DataFrame) -> list[pd.DataFrame]:
    """For each experiment, the race with the most of our variants."""
    found = []
    for _, experiment in best.groupby("experiment", sort=False):
        mode = next(mode for mode in MODES if mode in set(experiment["mode"]))
        rows = experiment[experiment["mode"] == mode]
        rungs = rows[rows["kind"] == "own"].groupby("race", sort=False)["variant"].nunique()
        if rungs.max() > 1:
            found.append(rows[rows["race"] == rungs.idxmax()])
    return found


def _panel(plot: Plot, axes: Axes, race: pd.DataFrame, style: Style) -> None:
    race = race.sort_values("time_us")
    ours = race[race["kind"] == "own"].head(MOST_RUNGS)
    rows = pd.concat([ours, race[race["kind"] != "own"].drop_duplicates("kind")]).sort_values(
        "time_us"
    )
    for place, row in enumerate(rows.to_dict("records")):
        series, time = row["series"], row["time_us"]
        look = {**style.looks[series].options, "markersize": 9}
        plot.draw(axes, [time], [place], texts=[point_text(row)], **look)
        axes.annotate(
            f"{time:,.1f}", (time, place), (9, 0), textcoords="offset points", va="center"
        )
    labels = rows["series"] + rows["kind"].map(
        {"peer": ", best peer", "reference": ", reference"}
    ).fillna("")
    axes.set_yticks(range(len(rows)), list(map(wrapped, labels)))
    axes.grid(False)
    fastest, slowest = rows["time_us"].min(), rows["time_us"].max()
    if slowest > 10 * fastest:
        log_axis(axes, "x", fastest / 2, slowest * (slowest / fastest) ** 0.35)
    else:
        axes.set_xlim(0, 1.3 * slowest)
    axes.margins(y=0.1)
    first = rows.iloc[0]
    axes.set(xlabel="µs a call", title=f"{first['experiment']}, {first['shape']}, {first['mode']}")


def plot_ladders(timings: pd.DataFrame, style: Style, folder: Path) -> None:
    ladders = _longest_ladders(leaders(timings))
    if not ladders:
        return
    notes = ["Each variant at its best tuning. The floor only moves the bytes."]
    if len(ladders) > MOST_PANELS:
        notes.append(f"The first {MOST_PANELS} of {len(ladders)} experiments are drawn.")
    ladders = ladders[:MOST_PANELS]
    plot = Plot(len(ladders), MOST_COLUMNS, width=6.6, height=3)
    for axes, race in zip(plot.panels, ladders, strict=True):
        experiment = timings[timings["experiment"] == race["experiment"].iloc[0]]
        _panel(plot, axes, race, style_of(style, timed(experiment)))
    title = "What does each step from the naive kernel gain?"
    plot.save(folder / "ladder", title, [*notes, style.footnote])
