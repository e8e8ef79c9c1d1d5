"""What all plots share: the look, one colour for each series, and the footnote."""

import itertools
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import matplotlib as mpl
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ridgepoint.files import replacing
from ridgepoint.spec.card import slug
from ridgepoint.store.keys import key_of

GREY = "#666666"
LEGEND_INCHES_A_LETTER = 0.075
MOST_COLOURS = 8  # For each kind of candidate.
# From Okabe and Ito's and Tol's colour-blind palettes: cool for ours, warm for peers.
_COLOURS = {
    "own": ("#0072B2", "#009E73", "#56B4E9", "#332288", "#999933", "#AA4499", "#44AA99", "#117733"),
    "peer": (
        "#D55E00",
        "#E69F00",
        "#882255",
        "#CC6677",
        "#8C510A",
        "#EE3377",
        "#DDCC77",
        "#F4A582",
    ),
    "floor": ("#000000",),
    "reference": ("#999999",),
}
_MARKERS = {"own": "osDPhp8", "peer": "^v<>", "floor": "X", "reference": "*"}


@dataclass(frozen=True)
class Style:
    colours: dict[str, str]
    markers: dict[str, str]
    footnote: str

    def of(self, rows: pd.DataFrame) -> dict[str, Any]:
        """seaborn's arguments for drawing these rows by series."""
        order = [series for series in self.colours if series in set(rows["series"])]
        return {"hue": "series", "hue_order": order, "palette": self.colours}


def _fastest_first(rows: pd.DataFrame) -> pd.Series:
    """The kind of each series, ordered by how close it ever comes to the fastest of its kind in
    a race, and then by how close it is on average."""
    share = rows.groupby(["race", "mode", "kind"])["time_us"].transform("min") / rows["time_us"]
    ranks = rows.assign(share=share).groupby(["series", "kind"])["share"].agg(["max", "mean"])
    ranks = ranks.sort_values(["max", "mean"], ascending=False, kind="stable")
    return ranks.reset_index("kind")["kind"]


def readable(rows: pd.DataFrame, notes: list[str], most: int = MOST_COLOURS) -> pd.DataFrame:
    """The fastest series of each kind. If it leaves any out, it adds a note."""
    kinds = _fastest_first(rows)
    kept = kinds.groupby(kinds).head(most).index
    if len(kept) < len(kinds):
        notes.append(f"The fastest {len(kept)} of {len(kinds)} series are drawn.")
    return rows[rows["series"].isin(kept)]


def plain_style(footnote: str) -> Style:
    sns.set_theme("notebook", "whitegrid", font_scale=0.9)
    # Names from a config are text, never mathtext. The salt keeps SVG files the same run to run.
    mpl.rcParams.update({"text.parse_math": False, "svg.hashsalt": "0", "svg.fonttype": "none"})
    return Style({}, {}, footnote)


def make_style(timings: pd.DataFrame, footnote: str) -> Style:
    colours: dict[str, str] = {}
    markers: dict[str, str] = {}
    # Only the series of one operation share a panel, so each operation starts the palette anew.
    for (_, kind), rows in timings.groupby(["operation", "kind"], sort=False):
        # The contenders get the first colours. Among them the name decides, not the noise.
        best = rows.groupby("series")["gb_per_s"].max()
        order = sorted(
            best.index, key=lambda name: (-round(best[name] / best.max()), len(name), name)
        )
        if len(order) > 2 * MOST_COLOURS:  # Only the fastest are drawn.
            order = list(_fastest_first(rows).index)
        taken = {colours[name] for name in order if name in colours}
        palette = sorted(_COLOURS[str(kind)], key=lambda colour: colour in taken)
        new = [name for name in order if name not in colours]
        colours |= dict(zip(new, itertools.cycle(palette)))
        markers |= dict(zip(new, itertools.cycle(_MARKERS[str(kind)])))
    return replace(plain_style(footnote), colours=colours, markers=markers)


def safe_word(text: str) -> str:
    return slug(text).replace("-", "_")[:60]


def file_stem(*parts: str) -> str:
    """A name that is safe as a file, and differs wherever the parts do."""
    safe = list(map(safe_word, parts))
    return "-".join(safe) + ("" if safe == list(parts) else f"-{key_of(parts)[:6]}")


def new_figure(
    rows: int, columns: int, width: float = 4.6, height: float = 3.9, **options: Any
) -> tuple[Figure, Any]:
    figure = Figure(figsize=(width * columns + 0.6, height * rows + 0.9), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def plain_log_axis(axes: Axes, which: str, base: int = 10) -> None:
    getattr(axes, f"set_{which}scale")("log", base=base)
    axis = getattr(axes, f"{which}axis")
    axis.set_major_formatter(mpl.ticker.FuncFormatter(lambda value, _: f"{value:,g}"))
    axis.set_minor_formatter(mpl.ticker.NullFormatter())


def save(figure: Figure, title: str, style: Style, stem: Path, notes: Sequence[str] = ()) -> None:
    """Moves the legends of all panels into one, and writes PNG and SVG."""
    legend: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        legend |= dict(zip(labels, handles, strict=True))
        if of_panel := axes.get_legend():
            of_panel.remove()
    for heading in ("series", "mode"):  # seaborn lists its own column names.
        legend.pop(heading, None)
    if legend:
        figure.set_figwidth(
            figure.get_figwidth() + 0.8 + LEGEND_INCHES_A_LETTER * max(map(len, legend))
        )
        figure.legend(
            list(legend.values()), list(legend), loc="outside right center", frameon=False
        )
    width = int(figure.get_figwidth() * 15)
    figure.suptitle(textwrap.fill(title, width * 3 // 5), fontweight="bold", x=0.01, ha="left")
    footer = "\n".join(
        textwrap.fill(line, width) for line in (*notes, *style.footnote.splitlines())
    )
    figure.supxlabel(footer, fontsize=8, color=GREY, x=0.01, ha="left")
    for suffix in ("png", "svg"):
        with replacing(stem.with_name(f"{stem.name}.{suffix}")) as partial:
            figure.savefig(partial, dpi=130, metadata={"Date": None})
        figure.set_layout_engine("none")  # The layout is settled, and it is the slow part.
