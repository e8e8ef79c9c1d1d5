"""Brings every way to write shapes into one form: a list of products of sizes."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from ridgepoint.config.layers import read_text
from ridgepoint.errors import UserError
from ridgepoint.spec.fields import Sizes, put_into_words
from ridgepoint.spec.mistakes import at, unknown

Axes = dict[str, list[int]]

_SIZES: TypeAdapter[list[int]] = TypeAdapter(Sizes)
_TOTAL = re.compile(r"((grand |sub-?)?totals?|sum):?", re.IGNORECASE)
_SEPARATORS = ",;\t|"


def _sizes(value: Any) -> list[int]:
    with put_into_words():
        return _SIZES.validate_python(value)


def _dimension(name: str, dimensions: Sequence[str]) -> str | None:
    alike = (d for d in dimensions if d.lower() == name.lower())
    return name if name in dimensions else next(alike, None)


def _from_map(given: dict[str, Any], dimensions: Sequence[str], needed: Sequence[str]) -> Axes:
    axes: Axes = {}
    for name, value in given.items():
        with at(name):
            if (dimension := _dimension(name, dimensions)) is None:
                raise ValueError(unknown("dimension", name, dimensions))
            if dimension in axes:
                raise ValueError(f"{dimension} is given twice")
            axes[dimension] = _sizes(value)
    if missing := [name for name in needed if name not in axes]:
        raise ValueError(f"the operation also needs {', '.join(missing)}")
    return axes


def _from_text(text: str, dimensions: Sequence[str], needed: Sequence[str]) -> Axes:
    parts = re.split(r"\s*[xX×*]\s*", text.strip())
    if not len(needed) <= len(parts) <= len(dimensions):
        form = "x".join(dimensions)
        raise ValueError(f"found {text!r}, which should be sizes as {form}, a map or a .csv file")
    return _from_map(dict(zip(dimensions, parts, strict=False)), dimensions, needed)


def _cell(text: str, separator: str) -> int:
    """Reads one size. In a file separated by commas, the decimal mark is a point. In any other,
    14.336 and 1,000 could be fractions or thousands, and are refused."""
    groups = r"\s_'’" + ("," if separator == "," else "")
    if re.fullmatch(rf"\d{{1,3}}([{groups}]\d{{3}})+([.,]0+)?", text):
        text = re.sub(rf"[{groups}](?=\d{{3}})", "", text)
    elif re.fullmatch(r"[1-9]\d{0,2}([.,]\d{3})+", text):
        raise ValueError(f"{text} could be a fraction; write sizes without thousands marks")
    if re.fullmatch(r"\d+([.,]\d+)?([eE]\+?\d{1,2})?", text):
        number = Decimal(text.replace(",", "."))
        if int(number.as_tuple().exponent) > 0:
            raise ValueError(f"{text} may have been rounded; write all of its digits")
        text = str(int(number)) if number == int(number) else text
    return _sizes(text or None)[0]


def _rows(path: Path, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells) and not cells[0].startswith("#"):
                yield reader.line_num, cells
    except csv.Error as error:
        raise UserError(f"{path}:{reader.line_num}: {error}") from None


def _from_table(path: Path, dimensions: Sequence[str], needed: Sequence[str]) -> list[Axes]:
    """Reads a CSV file. Its header is the first row that names every needed dimension. Other
    columns are ignored."""
    text = read_text(path, fallback="cp1252")
    for separator in _SEPARATORS:
        rows = _rows(path, text, separator)
        for line, header in rows:
            width = max(place for place, cell in enumerate(header, 1) if cell)
            names = [_dimension(cell, dimensions) for cell in header[:width]]
            if set(needed) <= set(names):
                if twice := [name for name in dimensions if names.count(name) > 1]:
                    raise UserError(f"{path}:{line}: two columns are named {twice[0]}")
                shapes = [
                    _from_row(f"{path}:{line}", cells, names, separator)
                    for line, cells in rows
                    if cells != header and not any(map(_TOTAL.fullmatch, cells))
                ]
                if not shapes:
                    raise UserError(f"{path}:{line}: no shape follows the header")
                return shapes
    raise UserError(f"{path}: no row names all the columns {', '.join(needed)}")


def _from_row(where: str, cells: list[str], names: list[str | None], separator: str) -> Axes:
    if any(cell.isdecimal() for cell in cells[len(names) :]):
        raise UserError(f"{where}: has more cells than the header. Is a comma inside a number?")
    given, axes = dict(zip(names, cells, strict=False)), {}
    for name in filter(None, names):
        try:
            axes[name] = [_cell(given.get(name, ""), separator)]
        except ValueError as error:
            raise UserError(f"{where}: {name}: {error}") from None
    return axes


def read_shape(
    entry: Any, dimensions: Sequence[str], defaults: Mapping[str, int] | None = None
) -> list[Axes]:
    """Reads one entry of `shapes`. A dimension in `defaults` may be left out."""
    if entry is None:
        raise ValueError("is empty; give at least one shape")
    needed = [name for name in dimensions if name not in (defaults or ())]
    if isinstance(entry, dict):
        found = [_from_map(entry, dimensions, needed)]
    elif str(entry).lower().endswith((".csv", ".tsv", ".txt")):
        if not (path := Path(entry).expanduser()).is_file():
            raise ValueError(f"there is no file {entry!r} in {Path.cwd()}")
        found = _from_table(path, dimensions, needed)
    else:
        found = [_from_text(str(entry), dimensions, needed)]
    filled = ({name: [size] for name, size in (defaults or {}).items()} | axes for axes in found)
    return [{name: axes[name] for name in dimensions} for axes in filled]
