"""How a row's values are written, in the terminal, the page, the plots and the docs alike."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from ridgepoint.tables.rank import Standing, tunables
from ridgepoint.tables.ratios import Ratio, Row

SWEPT = "swept values"  # No dimension can have this name.
_UNSAID = (None, "auto", "")

Cells = dict[str, str]


def shown(value: Any, form: str = "") -> str:
    return "" if pd.isna(value) else format(value, form)


def span(values: Iterable[float | None], form: str, unit: str = "") -> str:
    """The lowest value to the highest, or one of them where both read the same."""
    known = sorted(value for value in values if value is not None)
    ends = (format(value, form) + unit for value in known[:1] + known[-1:])
    return " to ".join(dict.fromkeys(ends))


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def assignments(values: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items())


def case_name(row: Any, separator: str = ", ") -> str:
    """The shape with any names from a preset, whose cases can differ in their layout alone."""
    names = [] if pd.isna(row["problem"]) else row["problem"].split(", ")
    return separator.join([row["shape"], *names])


def dimensions_of(rows: pd.DataFrame) -> list[str]:
    """The dimensions of these rows: the filled columns between `shape` and `options`, in the order
    of the shapes' sizes. The columns' own order is shared with a run's other operations."""
    names = list(rows.columns)
    between = names[names.index("shape") + 1 : names.index("options")]
    rows = rows.drop_duplicates("shape")
    left = {n: [f"{size:.0f}" for size in rows[n]] for n in between if rows[n].notna().all()}
    ordered = []
    for sizes in zip(*rows["shape"].str.split("x"), strict=False):
        if name := next((name for name, known in left.items() if known == list(sizes)), None):
            ordered.append(name)
            del left[name]
    return [*ordered, *left]


def shared_options(rows: pd.DataFrame) -> dict[str, Any]:
    first, *others = (json.loads(text).items() for text in rows["options"].unique())
    return {name: value for name, value in first if all((name, value) in each for each in others)}


def flags_of(row: Row) -> list[str]:
    return list(filter(None, shown(row["flags"]).split(",")))


def against_peer(standing: Standing) -> str:
    if (ratio := standing.ratio) is None:
        return ""
    is_clear = ratio.outcome in ("win", "loss")
    return f"{ratio.median:.2f}x" + ("" if is_clear else f" ({ratio.outcome})")


def with_interval(ratio: Ratio) -> str:
    return f"{ratio.median:.3f}x ({ratio.low:.3f} to {ratio.high:.3f})"


def score(found: Iterable[Standing]) -> str:
    counts = Counter(standing.outcome for standing in found)
    clear = (counted(counts["win"], "win"), counted(counts["tie"], "tie"))
    losses = counted(counts["loss"], "loss", "losses")
    return (
        f"{', '.join(clear)}, {losses} and {counts['cannot tell']:,} that the samples cannot tell"
    )


def against_reference(standing: Standing) -> str:
    return "" if (ratio := standing.against_reference) is None else f"{ratio:.2f}x"


def with_tuning(timings: pd.DataFrame) -> pd.DataFrame:
    """Adds the column SWEPT: each row's values of the parameters that its series sweeps,
    without those left on `auto`."""
    rows = list(zip(*(timings[n] for n in ("race", "series", "variant", "params")), strict=True))
    sweeps: dict[tuple[str, ...], list[str]] = {}
    for *sweep, params in rows:
        sweeps.setdefault(tuple(sweep), []).append(params)
    names = {sweep: tunables(params) for sweep, params in sweeps.items()}

    def tuning(row: tuple[str, ...]) -> str:
        params = json.loads(row[-1])
        return assignments({n: params[n] for n in names[row[:-1]] if params.get(n) not in _UNSAID})

    return timings.assign(**{SWEPT: list(map(tuning, rows))})


def kernel_name(row: Row) -> str:
    """The series and its tuning. The row is of a table `with_tuning`."""
    return f"{row['series']} {row[SWEPT]}".strip()


def point_text(row: Row) -> str:
    """What a point of a plot says when the pointer is on it."""
    lines = (
        row["series"],
        f"{case_name(row)}, {row['mode']}",
        row[SWEPT],
        shown(row["decision"]),
        f"{row['time_us']:,.2f} µs",
    )
    return "\n".join(filter(None, lines))


def profile_cells(row: Row) -> Cells:
    stall = shown(row["stall"]).replace("_", " ")  # So that a narrow column can wrap it.
    return {
        "shape": case_name(row),
        "kernel": row["series"],
        "moved / useful": shown(row["moved_over_useful"], ".2f"),
        "L2 hits": shown(row["l2_hit_rate"], ".0%"),
        "tensor pipe": shown(row["tensor_pipe_share"], ".0%"),
        "occupancy": shown(row["achieved_occupancy"], ".0%"),
        "bank conflicts": shown(row["bank_conflict_share"], ".0%"),
        "leading stall": stall and f"{stall} {row['stall_share']:.0%}",
    }
