"""`ridgepoint compare`: says what got faster or slower between two runs."""

import math
from pathlib import Path
from typing import Annotated

import typer

from ridgepoint.cli.answering import Json, answering
from ridgepoint.errors import UserError
from ridgepoint.report.answer import Answer
from ridgepoint.report.comparison import answer_for_changes, plot_changes, print_changes
from ridgepoint.report.source import describe
from ridgepoint.spec.card import slug
from ridgepoint.tables.compare import Side, compare_runs, objections, read_side
from ridgepoint.tables.history import find_run


def _sides(*names: str) -> list[Side]:
    """Reads both runs. `recorded` stands for the recording of the other run's card."""
    sides: dict[str, Side] = {}
    for name in sorted(names, key=lambda name: name == "recorded"):
        cards = (slug(side.provenance["card"]["name"]) for side in sides.values())
        sides[name] = read_side(find_run(name, next(cards, "")))
    return [sides[name] for name in names]


def _compared(
    before: str, after: str, threshold: float, force: bool, plot: Path, markdown: bool
) -> Answer:
    if not math.isfinite(threshold):
        raise UserError("--threshold should be a number of per cent.")
    a, b = _sides(before, after)
    if (reasons := " and ".join(objections(a, b))) and not force:
        raise UserError(f"These runs have {reasons}. With --force they are compared all the same.")
    changes = compare_runs(a, b, threshold)
    if not any(change.before and change.after for change in changes):
        raise UserError("The runs have no case in common.")
    for word, side in (("Before", a), ("After", b)):
        lead = f"- {word}" if markdown else f"{word}: {side.folder}"
        print(f"{lead}: {describe(side.provenance)}.")
    if reasons:
        print(f"They have {reasons}.")
    print_changes(changes, threshold, markdown)
    stem = plot.with_suffix("") if plot.suffix in (".png", ".svg") else plot
    plot_changes(changes, a, b, threshold, stem)
    answer, drawn = answer_for_changes(changes, threshold), "" if markdown else f" Plot: {stem}.png"
    print(f"Regressions past {100 * threshold:g}%: {len(answer.failed)}.{drawn}")
    return answer


def compare(
    before: Annotated[str, typer.Argument(help="A folder, name, label, previous or recorded.")],
    after: Annotated[str | None, typer.Argument(help="Likewise, or latest.")] = None,
    threshold: Annotated[float, typer.Option(min=0, help="Of a regression, in per cent.")] = 2,
    force: Annotated[bool, typer.Option("--force", help="Accept other cards or methods.")] = False,
    plot: Annotated[Path, typer.Option(help="Written as PNG and SVG.")] = Path("results/compare"),
    markdown: Annotated[bool, typer.Option("--markdown", help="For a pull request.")] = False,
    as_json: Json = False,
) -> None:
    """Say what got faster or slower. One run alone is held against the recorded one.

    The exit status is 1 after a regression, and 2 where the runs cannot be compared.
    """
    names = (before, after) if after is not None else ("recorded", before)
    answering(lambda: _compared(*names, threshold / 100, force, plot, markdown), as_json)
