"""The cases that several cards have run, side by side."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ridgepoint.report.cells import against_peer, case_name
from ridgepoint.report.plot import Plot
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
    cases, width = cases[:MOST_CASES], 0.84 / (1 + len(others))
    notes += [run.origin for run in runs]
    plot = Plot(width=10, height=1.2 + 0.2 * len(cases) / width)
    (axes,) = plot.panels
    rows = [first[case].own or {} for case in cases]
    for i, (run, best, (colour, hatch)) in enumerate(
        zip(runs, (first, *others), LOOKS, strict=False)
    ):
        for place, (case, row) in enumerate(zip(cases, rows, strict=True)):
            if (standing := best.get(case)) and (own := standing.own):
                speed = row["time_us"] / own["time_us"]
                bar = axes.barh(place + i * width, speed, width, color=colour, hatch=hatch)
                plot.legend[run.provenance["card"]["name"]] = bar[0]
                text = f"{own['time_us']:,.1f} µs  {against_peer(standing)}"
                axes.bar_label(bar, [text], padding=3, fontsize=8)
    ticks = [place + width * len(others) / 2 for place in range(len(cases))]
    axes.set_yticks(ticks, [f"{row['experiment']}, {case_name(row)}" for row in rows], fontsize=8)
    axes.set_xlabel(f"speed, where {runs[0].provenance['card']['name']} is 1")
    axes.margins(x=0.25, y=0.01)
    axes.invert_yaxis()
    axes.grid(False)
    plot.save(folder / "cards", "How fast is our best kernel on each card?", notes)
