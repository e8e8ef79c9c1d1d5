"""The table and the plot of `ridgepoint compare`."""

import math
import textwrap
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ridgepoint.report.cells import case_name, shown
from ridgepoint.report.plot import Plot
from ridgepoint.report.source import describe
from ridgepoint.report.style import GREY
from ridgepoint.report.terminal import print_by_experiment
from ridgepoint.tables.compare import Change, Side

MOST_DRAWN = 40
LOOKS = {
    "faster": ("#0072B2", "<"),
    "slower": ("#D55E00", ">"),
    "same": ("#000000", "o"),
    "cannot tell": ("#999999", "s"),
}


def _percent(ratio: float) -> str:
    return shown(ratio - 1, "+.1%")


def _name(change: Change) -> str:
    row = change.row
    return f"{row['experiment']}, {case_name(row)}, {row['mode']}, {row['series']}"


def print_changes(changes: Sequence[Change], threshold: float) -> None:
    rows = [
        {
            "experiment": change.row["experiment"],
            "shape": case_name(change.row),
            **{name: change.row[name] for name in ("mode", "series")},
            "before, µs": shown((change.before or {}).get("time_us"), ",.2f"),
            "after, µs": shown((change.after or {}).get("time_us"), ",.2f"),
            "drift": _percent(change.drift),
            "change in time": _percent(change.ratio[1]),
            "verdict": change.verdict
            + (" (regression)" if change.is_regression(threshold) else ""),
        }
        for change in changes
    ]
    print_by_experiment(rows)
    counts = Counter(change.verdict for change in changes)
    print(", ".join(f"{verdict}: {count}" for verdict, count in counts.most_common()) + ".")


def plot_changes(changes: Sequence[Change], a: Side, b: Side, threshold: float, stem: Path) -> None:
    judged = [change for change in changes if change.verdict in LOOKS]
    notes = ["Each series at its best, less the drift that the peers show. Lines are intervals."]
    if len(judged) > MOST_DRAWN:
        notes.append(f"The {MOST_DRAWN} largest changes of {len(judged)} are drawn.")
    if others := Counter(change.verdict for change in changes if change.verdict not in LOOKS):
        notes.append(f"Not drawn: {', '.join(f'{n} {name}' for name, n in others.items())}.")
    judged.sort(key=lambda c: (c.verdict not in ("faster", "slower"), -abs(math.log(c.ratio[1]))))
    drawn = sorted(judged[:MOST_DRAWN], key=lambda change: change.ratio[1])
    notes += [f"Before: {describe(a.provenance)}.", f"After: {describe(b.provenance)}."]
    plot = Plot(width=11, height=1.5 + 0.24 * len(drawn))
    (axes,) = plot.panels
    for place, change in enumerate(drawn):
        (low, middle, high), (colour, marker) = (
            (100 * (r - 1) for r in change.ratio),
            LOOKS[change.verdict],
        )
        axes.hlines(place, low, high, color=colour)
        plot.draw(axes, [middle], [place], change.verdict, marker=marker, color=colour)
    axes.axvline(0, color=GREY)
    plot.legend["threshold"] = axes.axvline(100 * threshold, color=GREY, linestyle=":")
    axes.set_yticks(
        range(len(drawn)), [textwrap.shorten(_name(change), 130) for change in drawn], fontsize=8
    )
    axes.set(xlabel="change in time, %", ylim=(-0.7, len(drawn) - 0.3))
    plot.save(stem, "Did the change help?", notes)
