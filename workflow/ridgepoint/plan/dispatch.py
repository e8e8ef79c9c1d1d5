"""The dispatch table's format. docs/calls.md describes it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from ridgepoint.plan.operation import Value

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Ranked:
    """`algorithms` has one for each call of cuBLASLt."""

    variant: str
    params: dict[str, Value]
    mode: str
    time_us: float
    algorithms: tuple[Annotated[str, Field(pattern="^[0-9a-f]{128}$")], ...] = ()


@dataclass(frozen=True)
class Entry:
    """A call takes the first of `ranking` that it allows."""

    operation: str
    shape: dict[str, int]
    options: dict[str, Value]
    ranking: tuple[Ranked, ...]


@dataclass(frozen=True)
class Table:
    card: str
    versions: dict[str, str]
    commits: tuple[str, ...]
    entries: tuple[Entry, ...]
    format_version: int = FORMAT_VERSION

    def objection(self, card: str, cublas: str) -> str:
        """Why it does not hold here, or an empty string."""
        if self.card != card:
            return f"it is for the card {self.card}, and this is {card}"
        if (wanted := self.versions.get("cublas", "")) != cublas:
            return f"it is for cuBLAS {wanted}, and this process has {cublas or 'none'}"
        return ""


def read_dispatch_table(path: Path) -> Table:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"table: {path} is not JSON: {error}") from None
    version = content.get("format_version") if isinstance(content, dict) else None
    if version != FORMAT_VERSION:
        raise ValueError(
            f"table: {path} has format version {version}; this release reads {FORMAT_VERSION}"
        )
    try:
        return TypeAdapter(Table).validate_python(content)
    except ValidationError as failure:
        first = failure.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise ValueError(f"table: {path}: {place}: {first['msg']}") from None
