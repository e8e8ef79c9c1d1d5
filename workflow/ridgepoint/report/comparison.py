"""The table, the answer and the plot of `ridgepoint compare`."""

import math
import re
import textwrap
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ridgepoint.report.answer import Answer, as_rows
from ridgepoint.report.cells import Cells, case_name, shown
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


def _cells(change: Change, threshold: float) -> Cells:
    return {
        "experiment": change.row["experiment"],
        "shape": case_name(change.row),
        **{name: change.row[name] for name in ("mode", "series")},
        "before, µs": shown((change.before or {}).get("time_us"), ",.2f"),
        "after, µs": shown((change.after or {}).get("time_us"), ",.2f"),
        "drift": _percent(change.drift),
        "change in time": _percent(change.ratio[1]),
        "verdict": change.verdict + (" (regression)" if change.is_regression(threshold) else ""),
    }


def _as_text(text: str) -> str:
    """Escapes a name, so that Markdown makes no markup, link or mention of it."""
    return re.sub(r"[][\\`*_<>|&~@#$]", r"\\\g<0>", " ".join(text.split()))


def _is_news(change: Change, threshold: float) -> bool:
    may_have_changed = change.verdict == "cannot tell" and abs(change.ratio[1] - 1) > threshold
    return may_have_changed or change.verdict in ("faster", "slower", "broken")


def print_changes(changes: Sequence[Change], threshold: float, markdown: bool) -> None:
    """Lists what changed or may have, and only counts the rest."""
    rows = [_cells(change, threshold) for change in changes if _is_news(change, threshold)]
    if not markdown:
        print_by_experiment(rows)
    elif rows:
        lines = (rows[0], ["---"] * len(rows[0]), *(map(_as_text, row.values()) for row in rows))
        print("".join(f"\n| {' | '.join(line)} |" for line in lines), end="\n\n")
    counts = Counter(change.verdict for change in changes)
    print(", ".join(f"{verdict}: {count}" for verdict, count in counts.most_common()) + ".")


def answer_for_changes(changes: Sequence[Change], threshold: float) -> Answer:
    regressions = [change for change in changes if change.is_regression(threshold)]
    rows = (
        {
            **change.row,
            "change": change.verdict,
            "regression": change.is_regression(threshold),
            "before_us": (change.before or {}).get("time_us"),
            "drift": change.drift,
            **dict(zip(("ratio_low", "ratio", "ratio_high"), change.ratio, strict=True)),
        }
        for change in changes
    )
    return Answer(
        verdict="wrong" if regressions else "right",
        failed=[f"{_name(change)}: {change.verdict}" for change in regressions],
        rows=as_rows(pd.DataFrame(rows)),
    )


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
