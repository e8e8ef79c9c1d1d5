"""What a command tells a program. docs/answer.schema.json is generated from `Answer`."""

import json
import re
from typing import Any, Literal

import pandas as pd
import pyarrow as pa
from pydantic import BaseModel, ConfigDict, Field

from ridgepoint.errors import CannotBeCalled
from ridgepoint.report import verdicts
from ridgepoint.report.suite import Suite
from ridgepoint.store.jobs import Run
from ridgepoint.store.layout import Store
from ridgepoint.tables.schema import COLUMNS, FAILURES, read_table

Verdict = Literal["right", "wrong", "could not tell"]
EXIT_STATUS: dict[Verdict, int] = {"right": 0, "wrong": 1, "could not tell": 2}
# A failure that says nothing of a candidate's results: it could not be called, this machine lacks a
# header or has a package that does not import, or it waits or allocates, which a graph cannot
# capture.
_MAY_STILL_BE_RIGHT = re.compile(
    f"^{CannotBeCalled.PREFIX}|fatal error: .*: No such file or directory|: ImportError: "
    "|when stream is capturing|error during capture|CUDA_ERROR_STREAM_CAPTURE_"
)
_TYPES = {pa.string(): "string", pa.int64(): "integer", pa.float64(): "number"}
_COLUMNS: dict[str, Any] = {
    name: {"type": [_TYPES.get(kind, "boolean"), "null"]}
    for name, kind in (COLUMNS["checks"] | COLUMNS["timings"]).items()
}


class Answer(BaseModel):
    """What a command prints with --json."""

    model_config = ConfigDict(
        use_attribute_docstrings=True, json_schema_serialization_defaults_required=True
    )

    format_version: Literal[1] = 1
    verdict: Verdict
    """The exit status is 0, 1 or 2 in this order. For compare, wrong means a regression."""
    error: str | None = None
    """Why the command could not do its work."""
    results: str | None = None
    """The folder that has the run's tables."""
    failed: list[str] = []
    """A line for each candidate or experiment that failed, or for each regression."""
    flagged: list[str] = []
    """A line for each flag of a check."""
    unchecked: list[str] = []
    """A line for each of your candidates that was skipped at every shape."""
    suite: Suite | None = None
    """For a suite of problems, how many are right and how many faster."""
    rows: list[dict[str, Any]] = Field(
        [], json_schema_extra={"items": {"type": "object", "properties": _COLUMNS}}
    )
    """The rows of timings or, where nothing was timed, of checks. There are no floors."""

    @property
    def exit_status(self) -> int:
        return EXIT_STATUS[self.verdict]


def json_schema() -> dict[str, Any]:
    return Answer.model_json_schema(mode="serialization")


def as_rows(table: pd.DataFrame) -> list[dict[str, Any]]:
    """A table's rows for JSON: without the floors, and with null for what is missing."""
    table = table[table["kind"] != "floor"] if len(table) else table
    found: list[dict[str, Any]] = json.loads(table.to_json(orient="records", double_precision=15))
    return found


def has_a_wrong_row(table: pd.DataFrame) -> bool:
    reasons = table.loc[table["status"].isin(FAILURES), "reason"]
    return any(not _MAY_STILL_BE_RIGHT.search(reason) for reason in reasons)


def answer_for(run: Run, store: Store, has_finished: bool, strict: bool) -> Answer:
    """Reads only tables that bear this run's stamp, so that none is left from another."""
    stages = [s for s in ("builds", "checks", "timings") if store.stamp(s, run.key).exists()]
    tables = {name: read_table(store.table(name))[0] for name in stages}
    failed = verdicts.failures(run, store, stages)
    is_wrong = any(map(has_a_wrong_row, tables.values()))
    if (checks := tables.get("checks")) is None:
        verdict: Verdict = "wrong" if is_wrong else "could not tell"
        return Answer(verdict=verdict, failed=failed, error="The run did not reach its checks.")
    flagged, unchecked = verdicts.flagged(checks), verdicts.unchecked(checks, run)
    # A peer that cannot run leaves no doubt about the others.
    contenders = checks[(checks["kind"] == "own") | (checks["status"] != "skipped")]
    has_doubts = unchecked if strict else verdicts.unchecked(contenders, run)
    is_whole = has_finished and not failed and not has_doubts
    is_wrong = is_wrong or (strict and bool(flagged))
    timings = tables.get("timings", checks)
    return Answer(
        verdict="wrong" if is_wrong else "right" if is_whole else "could not tell",
        error=None if has_finished or failed else "Snakemake failed. Its messages say why.",
        results=str(store.root.resolve()),
        failed=failed,
        flagged=flagged,
        unchecked=unchecked,
        rows=as_rows(checks if timings.empty else timings),
    )
