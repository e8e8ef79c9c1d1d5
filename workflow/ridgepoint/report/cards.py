"""The cases that several cards have run, side by side."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.artist import setp

from ridgepoint.report.cells import against_peer, case_name
from ridgepoint.report.plot import Plot, horizontal_bars
from ridgepoint.report.source import Measurements
from ridgepoint.tables.migration import with_all_options
from ridgepoint.tables.rank import Standing, like_for_like, standings

MOST_CASES = 36
LOOKS = (("#0072B2", ""), ("#E69F00", "//"), ("#009E73", ".."), ("#CC79A7", "xx"))


def _best(timings: pd.DataFrame) -> dict[tuple[str, ...], Standing]:
    found: dict[tuple[str, ...], Standing] = {}
    serial = standings(with_all_options(timings[timings["mode"] == "serial"]))
    for standing in like_for_like(serial)[0]:
        if own := standing.own:
            found.setdefault((own["operation"], own["shape"], own["options"]), standing)
    return found


def plot_cards(runs: Sequence[Measurements], folder: Path) -> None:
    """Times are relative to those of the first run."""
    first, *others = (_best(run.timings) for run in runs[: len(LOOKS)])
    cases = [case for case in first if any(case in other for other in others)]
    if not cases:
        return
    notes = [
        "Serial, on the peers' layout of weights. Beside each time: against that card's best peer."
    ]
    if len(cases) > MOST_CASES:
        notes.append(f"The first {MOST_CASES} of {len(cases)} cases are drawn.")
    cases = cases[:MOST_CASES]
    notes += [run.origin for run in runs]
    plot = Plot(width=10, height=1.2 + 0.24 * len(cases) * (1 + len(others)))
    (axes,) = plot.panels
    on_first = [first[case].own or {} for case in cases]
    rows = pd.DataFrame(
        {
            "run": number,
            "place": place,
            "speed": on_first[place]["time_us"] / own["time_us"],
            "text": f"{own['time_us']:,.1f} µs  {against_peer(standing)}",
        }
        for number, best in enumerate((first, *others))
        for place, case in enumerate(cases)
        if (standing := best.get(case)) and (own := standing.own)
    )
    by_run: dict[Any, pd.DataFrame] = dict(list(rows.groupby("run")))
    palette = {number: LOOKS[number][0] for number in by_run}
    drawn = horizontal_bars(axes, rows, x="speed", y="place", hue="run", palette=palette)
    for (number, run_rows), bars in zip(by_run.items(), drawn, strict=True):
        setp(bars, hatch=LOOKS[number][1])
        axes.bar_label(bars, list(run_rows["text"]), padding=3, fontsize=8)
        plot.legend[runs[number].provenance["card"]["name"]] = bars[0]
    names = [f"{row['experiment']}, {case_name(row)}" for row in on_first]
    axes.set_yticks(range(len(cases)), names, fontsize=8)
    axes.set_xlabel(f"speed, where {runs[0].provenance['card']['name']} is 1")
    axes.margins(x=0.25)
    axes.grid(False)
    plot.save(folder / "cards", "How fast is our best kernel on each card?", notes)
