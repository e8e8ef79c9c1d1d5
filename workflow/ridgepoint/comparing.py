"""What `ridgepoint compare` does."""

from pathlib import Path

from ridgepoint.errors import UserError
from ridgepoint.plan.card import slug
from ridgepoint.report.comparison import plot_changes, print_changes
from ridgepoint.report.source import describe
from ridgepoint.tables.compare import Side, compare, objections, read_side
from ridgepoint.tables.history import find_run


def _sides(*names: str) -> list[Side]:
    """`recorded` is the recording of the other run's card."""
    sides: dict[str, Side] = {}
    for name in sorted(names, key=lambda name: name == "recorded"):
        cards = (slug(side.provenance["card"]["name"]) for side in sides.values())
        sides[name] = read_side(find_run(name, next(cards, "")))
    return [sides[name] for name in names]


def has_regressed(before: str, after: str, threshold: float, force: bool, plot: Path) -> bool:
    a, b = _sides(before, after)
    if (reasons := " and ".join(objections(a, b))) and not force:
        raise UserError(f"These runs have {reasons}. With --force they are compared all the same.")
    changes = compare(a, b, threshold)
    for word, side in (("Before", a), ("After", b)):
        print(f"{word}: {side.folder}: {describe(side.provenance)}.")
    if reasons:
        print(f"They have {reasons}.")
    print_changes(changes, threshold)
    if not any(change.before and change.after for change in changes):
        raise UserError("The runs have no case in common.")
    stem = plot.with_suffix("") if plot.suffix in (".png", ".svg") else plot
    plot_changes(changes, a, b, threshold, stem)
    regressions = sum(change.is_regression(threshold) for change in changes)
    print(f"Regressions past {100 * threshold:g}%: {regressions}. Plot: {stem}.png")
    return regressions > 0
