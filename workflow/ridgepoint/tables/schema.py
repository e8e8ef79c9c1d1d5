"""Writes and reads the tables. docs/tables.md describes their columns."""

import codecs
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from ridgepoint.errors import UserError
from ridgepoint.files import replacing
from ridgepoint.tables.migration import upgraded

FORMAT_VERSION = 1
FAILURES = ("wrong", "compile_error", "crashed", "timeout")


def _columns(kind: Any, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), kind)


_TEXT, _WHOLE, _REAL, _BOOL = pa.string(), pa.int64(), pa.float64(), pa.bool_()
_CASE = _columns(_TEXT, "experiment operation problem shape")
_CANDIDATE = _columns(_TEXT, "options variant kind series params decision")
_STATUS = _columns(_TEXT, "status reason")
_ERROR = _columns(_TEXT, "accuracy") | _columns(_REAL, "max_abs_error error_over_bound")
_TIME = _columns(_REAL, "time_us time_low_us time_high_us")
_SENSORS = _columns(_REAL, "sm_clock_mhz memory_clock_mhz power_w") | {"throttle_reasons": _TEXT}

COLUMNS: dict[str, dict[str, Any]] = {
    "builds": _columns(_TEXT, "build source kernel defines nvcc_flags arch")
    | _STATUS
    | _columns(_WHOLE, "registers spill_store_bytes spill_load_bytes stack_bytes")
    | {"static_shared_bytes": _WHOLE, "compile_seconds": _REAL, "sass": _TEXT},
    "checks": _CASE
    | _CANDIDATE
    | {"edge": _BOOL}
    | _STATUS
    | _ERROR
    | {"reference_seconds": _REAL}
    | _columns(_TEXT, "flags build device row_id"),
    "timings": _CASE
    | _CANDIDATE
    | _columns(_TEXT, "mode cache")
    | _STATUS
    | _TIME
    | _ERROR
    | _columns(_WHOLE, "bytes flops")
    | _columns(_REAL, "gb_per_s tflop_per_s flops_per_byte share_of_datasheet waves")
    | _columns(_REAL, "ns_per_token joules_per_call occupancy")
    | _columns(_BOOL, "prepared atomic splits_k overlaps finalist baseline teaches")
    | _columns(_WHOLE, "samples calls_per_sample copies dynamic_shared_bytes")
    | _SENSORS
    | _columns(_TEXT, "flags decided roof build kernel algorithms calls_per_layer breakdown")
    | _columns(_TEXT, "race device row_id"),
    "samples": _CASE
    | _columns(_TEXT, "options variant params mode cache stage")
    | {"round": _WHOLE, "time_us": _REAL}
    | _SENSORS,
    "roofs": _columns(_TEXT, "roof unit")
    | _STATUS
    | _columns(_REAL, "value datasheet")
    | _TIME
    | _SENSORS
    | _columns(_TEXT, "flags device"),
    "profiles": _CASE
    | _CANDIDATE
    | _STATUS
    | _columns(_WHOLE, "launches bytes")
    | _columns(_REAL, "profiled_us dram_read_bytes dram_written_bytes moved_over_useful")
    | _columns(_REAL, "l2_hit_rate tensor_pipe_share achieved_occupancy")
    | _columns(_REAL, "bank_conflicts bank_conflict_share")
    | {"stall": _TEXT, "stall_share": _REAL}
    | _columns(_TEXT, "race device row_id"),
    "spans": _columns(_TEXT, "kernel role")
    | _columns(_WHOLE, "block warp")
    | {"span": _TEXT}
    | _columns(_REAL, "start_us end_us"),
}


# Columns that tell the tables apart, and that every release has written.
_TELLING = {
    "builds": ("registers",),
    "checks": ("edge",),
    "timings": ("race", "time_us"),
    "samples": ("round",),
    "roofs": ("unit",),
    "profiles": ("stall",),
}


def _write_csv(table: pa.Table, path: Path) -> None:
    """Puts an apostrophe before any text that a spreadsheet would take for a formula."""
    columns = (
        pc.replace_substring_regex(column, r"^(\s*[-+=@]|[\t\r])", r"'\1")
        if column.type == _TEXT
        else column
        for column in table.columns
    )
    with replacing(path) as partial, partial.open("wb") as file:
        file.write(codecs.BOM_UTF8)
        pyarrow.csv.write_csv(pa.table(list(columns), table.column_names), file)


def write_table(
    path: Path,
    rows: Iterable[Mapping[str, Any]],
    provenance: Mapping[str, Any],
    dimensions: Sequence[str] = (),
) -> None:
    """Writes Parquet and CSV. The file's name selects the columns, and one for each dimension
    follows `shape`."""
    fields = []
    for name, kind in COLUMNS[path.stem].items():
        fields += [
            (name, kind),
            *((dimension, _WHOLE) for dimension in dimensions if name == "shape"),
        ]
    metadata = {"format_version": str(FORMAT_VERSION), "provenance": json.dumps(provenance)}
    table = pa.Table.from_pylist(list(rows), pa.schema(fields, metadata))
    with replacing(path) as partial:
        pq.write_table(table, partial, compression="zstd", compression_level=9)
    _write_csv(table, path.with_suffix(".csv"))


def read_table(path: Path) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The rows and their provenance. A column that the file is too old to have is empty."""
    try:
        table = pq.read_table(path)
    except FileNotFoundError:
        raise UserError(f"{path} is missing, so it cannot be read as a table.") from None
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"{path} cannot be read as a table: {error}") from None
    metadata = table.schema.metadata or {}
    version = metadata.get(b"format_version", b"none").decode()
    if version != str(FORMAT_VERSION):
        raise UserError(
            f"{path} has format version {version}; this release reads {FORMAT_VERSION}."
        )
    if lacking := [n for n in _TELLING.get(path.stem, ()) if n not in table.column_names]:
        raise UserError(f"{path} holds some other table: it has no column {lacking[0]}.")
    missing = [name for name in COLUMNS.get(path.stem, ()) if name not in table.column_names]
    for name in missing:
        table = table.append_column(name, pa.nulls(len(table), COLUMNS[path.stem][name]))
    return upgraded(table.to_pandas(), json.loads(metadata[b"provenance"]), missing)
