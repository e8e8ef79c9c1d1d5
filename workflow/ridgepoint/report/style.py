"""One look for each series in all plots, and the plots' file names."""

import itertools
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from ridgepoint.spec.card import slug
from ridgepoint.store.keys import key_of

GREY = "#666666"
MOST_COLOURS = 8  # For each kind of candidate.
# From Okabe and Ito's and Tol's colour-blind palettes: cool for ours, warm for peers.
_COLOURS = {
    "own": "#0072B2 #009E73 #56B4E9 #332288 #999933 #AA4499 #44AA99 #117733",
    "peer": "#D55E00 #E69F00 #882255 #CC6677 #8C510A #EE3377 #B8A000 #F4A582",
    "floor": "#000000",
    "reference": "#999999",
}
_MARKERS = {"own": "osDP", "peer": "^v<>", "floor": "X", "reference": "*"}


@dataclass(frozen=True)
class Look:
    """No two looks share both the marker and its filling, so that colour is never needed."""

    colour: str
    marker: str
    is_hollow: bool = False

    @property
    def options(self) -> dict[str, Any]:
        """For matplotlib's `plot`."""
        face = "white" if self.is_hollow else self.colour
        return {"color": self.colour, "marker": self.marker, "markerfacecolor": face}


def _palette(kind: str) -> list[Look]:
    markers = _MARKERS[kind]
    return [
        Look(colour, markers[i % len(markers)], i >= len(markers))
        for i, colour in enumerate(_COLOURS[kind].split())
    ]


@dataclass(frozen=True)
class Style:
    footnote: str
    looks: dict[str, Look] = field(default_factory=dict)

    def in_order(self, rows: pd.DataFrame) -> list[tuple[str, Look, pd.DataFrame]]:
        """Each series of these rows, in the order of the legend."""
        groups = dict(list(rows.groupby("series")))
        return [(name, look, groups[name]) for name, look in self.looks.items() if name in groups]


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


def make_style(timings: pd.DataFrame, footnote: str) -> Style:
    looks: dict[str, Look] = {}
    for (_, kind), rows in timings.groupby(["experiment", "kind"], sort=False):
        # The contenders get the first looks. Among them the name decides, not the noise.
        best = rows.groupby("series")["gb_per_s"].max()
        order = sorted(
            best.index, key=lambda name: (-round(best[name] / best.max()), len(name), name)
        )
        if len(order) > MOST_COLOURS:  # Only the fastest are drawn.
            order = list(_fastest_first(rows).index)
        taken = {looks[name] for name in order if name in looks}
        palette = sorted(_palette(str(kind)), key=lambda look: look in taken)
        looks |= dict(zip((n for n in order if n not in looks), itertools.cycle(palette)))
    return Style(footnote, looks)


def style_of(style: Style, rows: pd.DataFrame) -> Style:
    """The style for one experiment's rows: where two of its series look alike, the slower takes a
    look that is free."""
    looks: dict[str, Look] = {}
    for name, kind in (kinds := _fastest_first(rows)).items():
        offered = (style.looks[str(name)], *_palette(kind))
        looks[str(name)] = next((k for k in offered if k not in looks.values()), offered[0])
    order = sorted(style.looks.keys() & looks, key=lambda n: (list(_COLOURS).index(kinds[n]), n))
    return Style(style.footnote, {name: looks[name] for name in order})


def safe_word(text: str) -> str:
    return slug(text).replace("-", "_")[:60]


def file_stem(*parts: str) -> str:
    """A name that is safe as a file, and differs wherever the parts do."""
    safe = list(map(safe_word, parts))
    return "-".join(safe) + ("" if safe == list(parts) else f"-{key_of(parts)[:6]}")
