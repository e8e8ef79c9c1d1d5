"""Reads a CSV file of shapes. Every row becomes a shape, is named as left out, or is refused."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from ridgepoint.config.layers import read_within_limit
from ridgepoint.config.limits import MOST_SHAPES
from ridgepoint.config.shape_cells import (
    column_names,
    is_synonym,
    option_in,
    require_plain_unit,
    size_in,
)
from ridgepoint.config.shape_form import ShapeForm, Shapes
from ridgepoint.errors import UserError, first_few

_SEPARATORS = ",;\t|"
_TOTAL = re.compile(r"\b(sub)?totals?\b", re.IGNORECASE)
_ONLY_TOTAL = re.compile(r"(grand |sub-?)?totals?:?", re.IGNORECASE)
_SUM = re.compile(r"(sums?|Σ)\b.*", re.IGNORECASE)
_HOLDS_TEXT = re.compile(r"note|comment|remark|description|name|label|model", re.IGNORECASE)
MOST_NAMED = 8


@dataclass(frozen=True)
class _Row:
    """`line` is where it starts."""

    line: int
    cells: list[str]


def _rows(path: Path, text: str, separator: str) -> Iterator[_Row]:
    """The rows that are not empty. A quote that is left open would swallow the rows after it."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            further_lines = [part for cell in cells for part in cell.split("\n")[1:]]
            swallowed = (part.split(separator) for part in further_lines if separator in part)
            if any(cell.strip().isdecimal() for row in swallowed for cell in row):
                raise UserError(f"{path}:{line}: a quote that opens here takes in the next rows")
            if any(stripped := [cell.strip() for cell in cells]):
                yield _Row(line, stripped)
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}:{line}: {error}") from None


@dataclass
class _Table:
    """The rows below a header, as they are read. `names` says what each column holds."""

    path: Path
    form: ShapeForm
    separator: str
    header: _Row
    names: list[str | None]
    rows: list[_Row]
    shapes: dict[int, Shapes] = field(default_factory=dict)  # By line.
    left_out: list[str] = field(default_factory=list)
    _since_total: int = 0  # The line of the last total.

    @contextmanager
    def _at(self, row: _Row, name: str = "") -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise UserError(f"{self.path}:{row.line}: {name and name + ': '}{error}") from None

    def _labels(self, row: _Row) -> list[str]:
        return [cell for name, cell in zip(self.names, row.cells, strict=False) if name is None]

    def _sizes(self, row: _Row) -> dict[str, int]:
        """The sizes that can be read."""
        sizes = {}
        for name, cell in zip(self.names, row.cells, strict=False):
            if name and name in self.form.dimensions:
                with suppress(ValueError):
                    sizes[name] = size_in(cell, self.separator)
        return sizes

    def _sums(self, row: _Row) -> tuple[bool, bool]:
        """Whether all of a row's sizes are the sums of those above it, and whether any is."""
        sizes, every, some = self._sizes(row), False, False
        for first in (0, self._since_total):
            above = [shapes.axes for line, shapes in self.shapes.items() if line > first]
            equal = [size == sum(a[name][0] for a in above) for name, size in sizes.items()]
            every, some = every or all(equal), some or (any(equal) and len(above) > 1)
        return every, some

    def _is_total(self, row: _Row) -> bool:
        """A label alone does not tell, since `sum` can name a layer or a reduction."""
        says_total = any(map(_TOTAL.search, row.cells))
        says_sum = any(map(_SUM.fullmatch, row.cells))
        is_last = row is self.rows[-1]
        if not (says_total or says_sum or is_last):
            return False
        every, some = self._sums(row)
        if says_total or says_sum:
            is_partial = not set(self.form.needed) <= self._sizes(row).keys()
            first_size = min(i for i, name in enumerate(self.names) if name in self.form.dimensions)
            labels_it = any(_TOTAL.search(c) or _SUM.fullmatch(c) for c in row.cells[:first_size])
            if not (is_partial or every or some or labels_it):
                return False  # The word is a value in a later column, and nothing adds up.
            if is_partial or (every and (says_total or len(self._sizes(row)) > 1)):
                return True
            if any(map(_ONLY_TOTAL.fullmatch, row.cells)) and (some or is_last):
                return True
            is_doubtful = says_total or (some and is_last and bool(_SUM.fullmatch(row.cells[0])))
        else:  # The sizes of a sweep such as 1024, 2048 and 3072 add up too, but have no labels.
            is_labelled = any(not cell.isdecimal() for cell in self._labels(self.rows[0]) if cell)
            is_doubtful = every and some and is_labelled and len(set(self._sizes(row).values())) > 1
        if is_doubtful:
            raise UserError(
                f"{self.path}:{row.line}: could be a shape or a total. Delete a total, or label it "
                "Total; give a shape another label or place"
            )
        return False

    def _is_comment(self, row: _Row) -> bool:
        """`#1` numbers a row. Any other `#` at the start makes it a comment."""
        is_numbered = self.names[0] is None and re.match(r"#\d", row.cells[0])
        return row.cells[0].startswith("#") and not (is_numbered and self._sizes(row))

    def _require_aligned(self, row: _Row) -> None:
        """Refuses a row whose cells a thousands mark may have pushed to the right."""
        if any(re.fullmatch(r"[\d.]+", cell) for cell in row.cells[len(self.names) :]):
            raise ValueError("has more cells than the header. Is a comma inside a number?")
        last = max(place for place, name in enumerate(self.names) if name)
        may_be_split = re.search(r"(^|,)\d{1,3},\d{3}(,|$)", ",".join(row.cells[: last + 2]))
        if self.separator != "," or not may_be_split or len(self.names) <= last + 1:
            return
        after = [(r.cells[last + 1 :] or [""])[0] for r in (row, self.header, *self.rows[:50])]
        numbers = sum(cell[:1].isdecimal() for cell in after[2:])
        is_text_column = _HOLDS_TEXT.search(after[1]) or 2 * numbers < len(after[2:]) - 1
        is_short_elsewhere = all(len(r.cells) < len(row.cells) for r in self.rows if r is not row)
        if after[0].isdecimal() and (is_text_column or (is_short_elsewhere and self.rows[1:])):
            raise ValueError(
                f"has the number {after[0]} under {after[1]!r}. Is a comma inside a number?"
            )

    def _shapes(self, row: _Row) -> Shapes:
        with self._at(row):
            self._require_aligned(row)
        given, shapes = dict(zip(self.names, row.cells, strict=False)), Shapes({})
        for name in filter(None, self.names):
            with self._at(row, name):
                if name in self.form.dimensions:
                    shapes.axes[name] = [size_in(given.get(name, ""), self.separator)]
                elif given.get(name):
                    try:
                        value = option_in(given[name], self.form.options[name])
                    except ValueError as error:
                        raise ValueError(
                            f"{error}. If the column is no option, rename it"
                        ) from None
                    shapes.options[name] = value
                    if (chosen := self.form.chosen.get(name, value)) != value:
                        raise ValueError(f"is {value}, but `options` says {chosen}; leave one out")
        return shapes

    def read(self) -> None:
        with self._at(self.header):
            for name, cell in zip(self.names, self.header.cells, strict=False):
                if name and self.names.count(name) > 1:
                    raise ValueError(f"two columns are named {name}")
                if name:
                    require_plain_unit(cell)
        first_lines: dict[str, int] = {}
        for row in self.rows:
            if column_names(row.cells, self.form)[: len(self.names)] == self.names:
                self.left_out.append(f"line {row.line} (the header again)")
            elif self._is_comment(row):
                self.left_out.append(f"line {row.line} (a comment)")
            elif self._is_total(row):
                self.left_out.append(f"line {row.line} (a total)")
                self._since_total = row.line
            else:
                self.shapes[row.line] = shapes = self._shapes(row)
                if (first := first_lines.setdefault(repr(shapes), row.line)) != row.line:
                    self.left_out.append(f"line {row.line} (the same as line {first})")
                if len(self.shapes) > MOST_SHAPES:
                    raise UserError(
                        f"{self.path}:{row.line}: is past the limit of {MOST_SHAPES:,} shapes"
                    )
        if not self.shapes:
            raise UserError(f"{self.path}:{self.header.line}: no shape follows the header")


def _table(path: Path, text: str, form: ShapeForm) -> _Table:
    """The header is the first row that names every needed dimension."""
    for separator in _SEPARATORS:
        rows, titles = _rows(path, text, separator), list[str]()
        for row in rows:
            width = max(place for place, cell in enumerate(row.cells, 1) if cell)
            names = column_names(row.cells[:width], form)
            if set(form.needed) <= set(names):
                return _Table(path, form, separator, row, names, list(rows), left_out=titles)
            titles.append(f"line {row.line} (above the header)")
    raise UserError(f"{path}: no row names all the columns {', '.join(form.needed)}")


def read_shape_file(path: Path, form: ShapeForm, say: Callable[[str], None]) -> list[Shapes]:
    from charset_normalizer import from_bytes

    # Spreadsheets save in the first three. Latin-1 takes any bytes, such as a note in Shift-JIS.
    encodings = ["utf_8", "utf_16", "cp1252", "latin_1"]
    text = str(from_bytes(read_within_limit(path), cp_isolation=encodings, threshold=1e3).best())
    (table := _table(path, text, form)).read()
    named = list(zip(table.header.cells, table.names, strict=False))
    columns = [f"column {cell!r}" for cell, name in named if name is None]
    left_out = ", ".join(filter(None, (*columns, first_few(table.left_out, MOST_NAMED))))
    used = [(cell, name) for cell, name in named if name]
    renamed = [f"read column {cell!r} as {name}" for cell, name in used if is_synonym(cell, name)]
    if any(name in form.options for _, name in used):
        as_what = (f"{c!r} as {'the option ' if n in form.options else ''}{n}" for c, n in used)
        renamed = [f"read the columns {', '.join(as_what)}"]
    if remarks := "; ".join(filter(None, (*renamed, left_out and f"left out {left_out}"))):
        say(f"{path}: {remarks}.")
    return list(table.shapes.values())
