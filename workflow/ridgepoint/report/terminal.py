"""Text and tables for the terminal, within 100 columns."""

import shutil
import sys
import textwrap
from collections.abc import Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

WIDEST, MOST_LISTED = 100, 20


def _width() -> int:
    return min(WIDEST, shutil.get_terminal_size().columns) if sys.stdout.isatty() else WIDEST


def say(text: str) -> None:
    """Wraps lines only on a terminal: in a log each stays whole, so that it can be searched."""
    for line in text.splitlines():
        indent = " " * (len(line) - len(line.lstrip()) + 2)
        wrap = textwrap.TextWrapper(_width(), subsequent_indent=indent, break_on_hyphens=False)
        print(wrap.fill(line) if sys.stdout.isatty() else line)


def print_table(title: str, rows: Sequence[Mapping[str, str]]) -> None:
    """Leaves out the columns that are empty."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    for name in columns:
        first = next(row[name] for row in rows if row[name])
        is_number = first.lstrip("+-")[:1].isdigit() and name != "shape"
        longest_word = max(len(word) for row in rows for word in f"{name} {row[name]}".split())
        least = min(longest_word, _width() // len(columns) * 2)
        side = "right" if is_number else "left"
        table.add_column(name, justify=side, overflow="fold", min_width=least)  # type: ignore[arg-type]
    for row in rows:
        table.add_row(*(Text(row[name]) for name in columns))
    say(f"\n{title}")
    Console(markup=False, highlight=False, emoji=False, width=_width()).print(table)


def print_by_experiment(rows: Sequence[Mapping[str, str]]) -> None:
    for experiment in dict.fromkeys(row["experiment"] for row in rows):
        experiment_rows = (row for row in rows if row["experiment"] == experiment)
        print_table(experiment, [{**row, "experiment": ""} for row in experiment_rows])


def listed(title: str, lines: Sequence[str], most: int = MOST_LISTED) -> str:
    """The lines under their count, or an empty string if there are none."""
    shown = list(lines[:most])
    if len(lines) > most:
        shown.append(f"and {len(lines) - most} more; the tables have them all.")
    return "\n  ".join((f"\n{len(lines)} {title}:", *shown)) + "\n" if lines else ""
