"""Each launch's time in a call that makes several, beside the time that its bytes need."""

import json
import math
from pathlib import Path

import pandas as pd

from ridgepoint.report.cells import case_name
from ridgepoint.report.limits import Limits
from ridgepoint.report.plot import Plot, horizontal_bars, wrapped
from ridgepoint.report.style import Style, file_stem
from ridgepoint.tables.rank import in_strictest_mode, timed

MOST_PANELS, MOST_COLUMNS = 12, 3
MEASURED, NEEDED = "what the launch adds", "its bytes at the bandwidth roof"


def plot_breakdown(timings: pd.DataFrame, limits: Limits, style: Style, folder: Path) -> None:
    """`timings` are those of one experiment."""
    rows = timed(timings).dropna(subset="breakdown")
    if rows.empty:
        return
    rows = in_strictest_mode(rows)
    rows = rows.assign(order=rows["race"].factorize()[0]).sort_values(["order", "kind", "series"])
    notes = [
        "A launch's time is what it adds to those before it, so the parts add up to the call. "
        "It can be less than its bytes need, where it loads them while the launch "
        "before it still runs."
    ]
    if len(rows) > MOST_PANELS:
        notes.append(f"The first {MOST_PANELS} of {len(rows)} are drawn; timings.parquet has all.")
    series, rows = rows["series"].nunique(), rows.head(MOST_PANELS)
    longest = max(len(json.loads(each)) for each in rows["breakdown"])
    plot = Plot(len(rows), min(max(2, series), MOST_COLUMNS), 4.6, 1 + 0.3 * longest)
    for axes, row in zip(plot.panels, rows.to_dict("records"), strict=True):
        steps = pd.DataFrame(json.loads(row["breakdown"]))
        times = {
            MEASURED: steps["time_us"],
            NEEDED: steps["bytes"] / (1000 * limits.gb_per_s or math.nan),
        }
        long = pd.DataFrame(times).melt(ignore_index=False).reset_index()
        palette = {MEASURED: style.looks[row["series"]].colour, NEEDED: "#BBBBBB"}
        measured, needed = horizontal_bars(
            axes, long, x="value", y="index", hue="variable", palette=palette
        )
        axes.bar_label(measured, fmt="{:,.1f}", padding=2, fontsize=8)
        sizes = [f"{each / 1e6:,.1f} MB" if each >= 5e4 else "" for each in steps["bytes"]]
        axes.bar_label(needed, sizes, padding=2, fontsize=8)
        plot.legend |= {f"{MEASURED}: {row['series']}": measured[0]}
        axes.set_yticks(range(len(steps)), [wrapped(name, 28) for name in steps["name"]])
        title = f"{row['series']}, {row['mode']}: {row['time_us']:,.1f} µs\n{case_name(row)}"
        axes.set(xlabel="µs", title=wrapped(title, 48))
        axes.margins(x=0.2)
    plot.legend[NEEDED] = needed[0]
    name = timings["experiment"].iloc[0]
    title = f"{name}: where does a call's time go, launch by launch?"
    plot.save(folder / file_stem("breakdown", name), title, [*notes, style.footnote], name)
