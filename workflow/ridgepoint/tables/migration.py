"""Brings a table of an earlier release up to today's columns and source paths, as it is read."""

import json
import re
from collections.abc import Collection
from functools import cache
from typing import Any

import pandas as pd

from ridgepoint.plan.space import canonical

_MOVED_FOLDERS = {"common": "harness"}
_NO_EPILOGUE = {"has_bias": False, "activation": "none", "has_residual": False}
_ONE_MATRIX = {"matrices": 1, "later_rows": 0}
# The options that operations have gained, with the values that earlier runs had in effect.
_ADDED_OPTIONS: dict[str, dict[str, Any]] = {
    "cross_entropy": {
        "gradient": "in_place",
        "label_smoothing": 0.0,
        "softcap": 0.0,
        "target_dtype": "i64",
    },
    "cross_entropy_backward": {"target_dtype": "i64"},
    "gemm": _NO_EPILOGUE,
    "gemm_fp8": _NO_EPILOGUE | {"out_scaling": "given", "w_scaling": "same"} | _ONE_MATRIX,
    "gemm_w4": {"fp16_scales": False} | _ONE_MATRIX,
    "lora": {"has_bias": False},
    "mlp_fp8": {"calibration": "none"},
    "quantise_fp8": {"calibration": "none"},
}
# The steps of the ladders, in the releases whose tables did not mark them.
_TEACHING = {
    "cross_entropy": ("three_passes",),
    "cross_entropy_backward": ("thread_per_element", "grid_stride"),
    "gemm": ("naive",),
    "gemm_fp8": ("naive", "warp_per_row", "shared_tiles", "mma_sync"),
    "gemm_w4": ("naive", "mma_sync"),
    "lora": ("naive", "separate"),
    "mlp_fp8": ("naive",),
    "quantise_fp8": ("three_launches",),
}
# The first release stored a GEMM's decision only as this label.
_GEMM_LABEL = re.compile(
    r"tile (?P<tile_m>\d+)x(?P<tile_n>\d+)(, cluster (?P<cluster>\w+))?"
    r"(, split_k (?P<splits>\d+) in (?P<exchange>\w+)|, (?P<schedule>stream_k) of \d+ tiles)?"
    r", (?P<stages>\d+) stages"
)


def _decided(label: Any) -> dict[str, Any]:
    if not (found := _GEMM_LABEL.match(str(label))):
        return {}
    given = {name: int(v) if v.isdecimal() else v for name, v in found.groupdict().items() if v}
    return {"cluster": "1x1", "schedule": "split_k" if found["splits"] else "data_parallel"} | given


def _source_today(source: str) -> str:
    folder, slash, rest = source.partition("/")
    return _MOVED_FOLDERS.get(folder, folder) + slash + rest


def with_all_options(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows with the options that were added after their run, so that cases can be matched."""

    def today(operation: str, options: str) -> str:
        return canonical(_ADDED_OPTIONS.get(operation, {}) | json.loads(options))

    return rows.assign(options=list(map(cache(today), rows["operation"], rows["options"])))


def upgraded(
    rows: pd.DataFrame, provenance: dict[str, Any], missing: Collection[str]
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """`missing` names the columns that the file lacks."""
    if "decided" in missing:
        decided = [_decided(label) for label in rows["decision"]]
        rows["decided"] = [canonical(each) for each in decided]
        rows["splits_k"] = [each.get("schedule") in ("split_k", "stream_k") for each in decided]
        reductions = (json.loads(params).get("reduction") for params in rows["params"])
        rows["atomic"] = [reduction == "atomic" for reduction in reductions]
    if "teaches" in missing:
        pairs = zip(rows["operation"], rows["variant"], strict=True)
        rows["teaches"] = [variant in _TEACHING.get(operation, ()) for operation, variant in pairs]
    if "sources" in provenance:
        provenance["sources"] = {_source_today(s): key for s, key in provenance["sources"].items()}
    return rows, provenance
