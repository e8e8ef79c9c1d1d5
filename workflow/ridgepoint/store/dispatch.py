"""The dispatch table's format. docs/calls.md describes it."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from ridgepoint.spec.case import Value
from ridgepoint.spec.operation import Operation

FORMAT_VERSION = 1
_SITE_PARAMETERS = ("early_weights", "early_gain", "follows", "up_follows", "down_follows")


@dataclass(frozen=True)
class Ranked:
    """One choice for a case. `algorithms` holds a saved algorithm for each of its cuBLASLt
    calls."""

    variant: str
    params: dict[str, Value]
    mode: str
    time_us: float
    algorithms: tuple[Annotated[str, Field(pattern="^[0-9a-f]{128}$")], ...] = ()


@dataclass(frozen=True)
class Entry:
    """The choices for one case, fastest first. A call takes the first that it allows."""

    operation: str
    shape: dict[str, int]
    options: dict[str, Value]
    ranking: tuple[Ranked, ...]


@dataclass(frozen=True)
class DispatchTable:
    card: str
    versions: dict[str, str]
    commits: tuple[str, ...]
    entries: tuple[Entry, ...]
    format_version: int = FORMAT_VERSION

    def objection(self, card: str, cublas: str) -> str:
        """Why the table is not valid for this card and cuBLAS, or an empty string."""
        if self.card != card:
            return f"it is for the card {self.card}, and this is {card}"
        if (wanted := self.versions.get("cublas", "")) != cublas:
            return f"it is for cuBLAS {wanted}, and this process has {cublas or 'none'}"
        return ""


def migrated(entry: Entry) -> Entry:
    """Earlier releases had parameters for what now follows from a call's site, and took a named
    tile to be cooperative."""

    def today(ranked: Ranked) -> Ranked:
        params = {name: v for name, v in ranked.params.items() if name not in _SITE_PARAMETERS}
        has_consumers = entry.operation in ("gemm", "gemm_fp8") and ranked.variant == "tma_wgmma"
        if has_consumers and params.get("consumers", "auto") == "auto" != params.get(
            "tile_n", "auto"
        ):
            params["consumers"] = "cooperative"
        return replace(ranked, params=params)

    is_users = entry.operation.startswith("./")
    return entry if is_users else replace(entry, ranking=tuple(map(today, entry.ranking)))


def read_dispatch_table(path: Path) -> DispatchTable:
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
        table = TypeAdapter(DispatchTable).validate_python(content)
    except ValidationError as failure:
        first = failure.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise ValueError(f"table: {path}: {place}: {first['msg']}") from None
    return replace(table, entries=tuple(map(migrated, table.entries)))


def table_name(operation: Operation) -> str:
    """A user's operation is `./name` wherever its folder lies, so it never passes for ours."""
    return f"./{operation.name}" if operation.is_users else operation.name
