"""Reads the cells of a shape file: the names of columns, sizes and the values of options."""

import re
from collections.abc import Sequence
from decimal import Decimal

from ridgepoint.config.shape_form import ShapeForm, sizes_of
from ridgepoint.spec.buffers import TYPE_NAMES
from ridgepoint.spec.case import Value
from ridgepoint.spec.parameters import Parameter, checked_value

_SYNONYMS = {"batch": ("b", "bs", "batchsize", "batchcount", "batches")}
_UNIT = re.compile(r"(.*?)\s*[(\[](.*)[)\]]")
# Units that would change a number, unlike "tokens" or "rows".
_SCALING_UNIT = re.compile(
    r"\d|^(in )?([kmg]i?b?|(kilo|mega|giga)?b(yte|it)s|thousands?|millions?)$"
)
_TYPE_SPELLINGS = {name: dtype for dtype, name in TYPE_NAMES.items()} | {
    "half": "fp16",
    "f16": "fp16",
    "float": "fp32",
    "f32": "fp32",
    "double": "fp64",
    "fp8_e4m3": "e4m3",
    "fp8_e5m2": "e5m2",
}


def _squeezed(text: str) -> str:
    return re.sub(r"[\W_]", "", text.lower())


def _loosely_named(cell: str, form: ShapeForm) -> str | None:
    """The dimension or option that `M (tokens)`, `# M`, `batch_size` or `outdtype` names."""
    with_unit = _UNIT.fullmatch(cell)
    word = _squeezed(with_unit[1] if with_unit else cell)
    for name in (*form.dimensions, *form.options):
        if word in (_squeezed(name), f"{_squeezed(name)}size", *_SYNONYMS.get(name.lower(), ())):
            return name
    return None


def column_names(header: Sequence[str], form: ShapeForm) -> list[str | None]:
    """What each column holds. An exact name wins over a loose one in another column."""
    exact = [cell if cell in form.options else form.dimension(cell) for cell in header]
    loose = (_loosely_named(cell, form) for cell in header)
    return [a or (None if b in exact else b) for a, b in zip(exact, loose, strict=True)]


def is_synonym(cell: str, name: str | None) -> bool:
    return name is not None and _squeezed(cell) in _SYNONYMS.get(name.lower(), ())


def require_plain_unit(cell: str) -> None:
    if (found := _UNIT.fullmatch(cell)) and _SCALING_UNIT.search(found[2].strip().lower()):
        raise ValueError(f"the column {cell!r} may not count elements; write the sizes in full")


def option_in(text: str, option: Parameter) -> Value:
    """Reads an option. A type may be spelt as PyTorch, NumPy or Triton spell it."""
    dtype = _TYPE_SPELLINGS.get(text.lower().rpartition(".")[2])
    return checked_value(dtype if dtype in option.choices else text, option)


def size_in(text: str, separator: str) -> int:
    """Reads one size. In a file separated by commas, the decimal mark is a point. In any other,
    14.336 and 1,000 could be fractions or thousands, and are refused."""
    groups = r"\s_'’" + ("," if separator == "," else "")
    if re.fullmatch(rf"\d{{1,3}}([{groups}]\d{{3}})+([.,]0+)?", text):
        text = re.sub(rf"[{groups}](?=\d{{3}})", "", text)
    elif re.fullmatch(r"[1-9]\d{0,2}([.,]\d{3})+", text):
        raise ValueError(f"{text} could be a fraction; write sizes without thousands marks")
    if re.fullmatch(r"0\d\d", text) and separator == ",":
        raise ValueError(f"{text} looks like the end of a number that a comma has split")
    if re.fullmatch(r"\d+([.,]\d+)?([eE]\+?\d{1,2})?", text):
        number = Decimal(text.replace(",", "."))
        if int(number.as_tuple().exponent) > 0:
            raise ValueError(f"{text} may have been rounded; write all of its digits")
        text = str(int(number)) if number == int(number) else text
    return sizes_of(text or None)[0]
