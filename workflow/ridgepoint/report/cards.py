"""The cases that several cards have run, side by side."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ridgepoint.report.source import Measurements
from ridgepoint.report.style import new_figure, plain_style, save
from ridgepoint.report.summary import against_peer, case_name
from ridgepoint.tables.rank import Standing, standings

MOST_CASES = 24
LOOKS = (("#0072B2", ""), ("#E69F00", "//"), ("#009E73", ".."), ("#CC79A7", "xx"))


def _best(timings: pd.DataFrame) -> dict[tuple[str, ...], Standing]:
    found: dict[tuple[str, ...], Standing] = {}
    for standing in standings(timings[timings["mode"] == "serial"]):
        if (own := standing.own) and not own["prepared"]:
            found.setdefault((own["operation"], own["shape"], own["options"]), standing)
    return found


def plot_cards(runs: Sequence[Measurements], folder: Path) -> None:
    """Times are relative to those of the first run."""
    first, *others = (_best(run.timings) for run in runs[: len(LOOKS)])
    cases = [case for case in first if any(case in other for other in others)]
    if not cases:
        return
    notes = ["Serial, on plain weights. Beside each time: against that card's best peer."]
    if len(cases) > MOST_CASES:
        notes.append(f"The first {MOST_CASES} of {len(cases)} cases are drawn.")
    cases, width = cases[:MOST_CASES], 0.84 / (1 + len(others))
    style = plain_style("\n".join(run.origin for run in runs))
    figure, ((axes,),) = new_figure(1, 1, width=10, height=1.2 + 0.2 * len(cases) / width)
    rows = [first[case].own or {} for case in cases]
    for i, (run, best, (colour, hatch)) in enumerate(
        zip(runs, (first, *others), LOOKS, strict=False)
    ):
        look = {"color": colour, "hatch": hatch, "label": run.provenance["card"]["name"]}
        for place, (case, row) in enumerate(zip(cases, rows, strict=True)):
            if (standing := best.get(case)) and (own := standing.own):
                bar = axes.barh(place + i * width, row["time_us"] / own["time_us"], width, **look)
                text = f"{own['time_us']:,.1f} µs  {against_peer(standing)}"
                axes.bar_label(bar, [text], padding=3, fontsize=8)
    ticks = [place + width * len(others) / 2 for place in range(len(cases))]
    axes.set_yticks(ticks, [f"{row['experiment']}, {case_name(row)}" for row in rows], fontsize=8)
    axes.set_xlabel(f"speed, where {runs[0].provenance['card']['name']} is 1")
    axes.margins(x=0.25, y=0.01)
    axes.invert_yaxis()
    axes.yaxis.grid(False)
    save(figure, "How fast is our best kernel on each card?", style, folder / "cards", notes)
