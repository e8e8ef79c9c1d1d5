"""The samples of each race's leaders."""

from pathlib import Path

import pandas as pd
import seaborn as sns

from ridgepoint.report.cells import case_name
from ridgepoint.report.plot import Plot, wrapped
from ridgepoint.report.style import Style, file_stem
from ridgepoint.report.tunables import some_races
from ridgepoint.tables.rank import in_strictest_mode, leaders
from ridgepoint.tables.ratios import FINAL_TIMES

MOST_SERIES, FURTHEST = 6, 1.5  # A slower series would squeeze the others into a line.


def plot_spread(timings: pd.DataFrame, style: Style, folder: Path) -> None:
    """`timings` are those of one experiment. The share of samples under each time shows both a
    kernel that flips between two times, and two kernels that overlap."""
    best = leaders(timings).query("kind != 'floor'")
    if (best := best[best[FINAL_TIMES].map(len) > 1]).empty:
        return
    best = in_strictest_mode(best)
    notes = [
        f"The fastest {MOST_SERIES} series within {FURTHEST}x of the winner.",
        "A wide step in a curve is a kernel that flips between two times.",
    ]
    races = some_races(best, notes)
    plot = Plot(len(races), 2, 4.4, 2.8)
    for axes, race in zip(plot.panels, races, strict=True):
        fastest = best[best["race"] == race].nsmallest(MOST_SERIES, "time_us")
        near = fastest[fastest["time_us"] <= FURTHEST * fastest["time_us"].min()]
        for series, look, rows in style.in_order(near):
            samples = list(rows[FINAL_TIMES].iloc[0])
            sns.ecdfplot(x=samples, ax=axes, markevery=max(1, len(samples) // 8), **look.options)
            plot.legend.setdefault(series, axes.lines[-1])
        title = wrapped(f"{case_name(fastest.iloc[0])}, {fastest['mode'].iloc[0]}", 40)
        axes.set(title=title, xlabel="µs a call", ylabel="share of samples that are faster")
    name = timings["experiment"].iloc[0]
    title = f"{name}: how far do the leaders' samples spread?"
    plot.save(folder / file_stem("spread", name), title, [*notes, style.footnote], name)
