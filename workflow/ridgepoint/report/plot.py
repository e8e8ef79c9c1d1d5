"""A figure with its panels, its one legend, its footnote, and the texts of its points."""

import io
import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from html import escape, unescape
from pathlib import Path
from typing import Any

import matplotlib as mpl
import pandas as pd
import seaborn as sns
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, NullLocator

from ridgepoint.files import replacing, write_text
from ridgepoint.report.cells import point_text
from ridgepoint.report.style import GREY, Style

LEGEND_INCHES_A_LETTER, LONGEST_LABEL = 0.075, 44
POINTS_AN_INCH, DOTS_AN_INCH = 72, 130
_METADATA = ("Creator", "Date", "Format", "Type")

# Names from a config are text, never mathtext. The salt keeps SVG files the same run to run.
sns.set_style("whitegrid", {"legend.frameon": False})
# Hinted text is laid out narrower than a browser draws it, which would clip long labels.
mpl.rc("text", parse_math=False, hinting="no_hinting")
mpl.rc("svg", hashsalt="0", fonttype="none")
mpl.rcParams["font.sans-serif"] = ["DejaVu Sans"]
mpl.rc("axes", titlesize=10)
mpl.rc("grid", color="#e4e4e4")


def wrapped(text: str, width: int = LONGEST_LABEL) -> str:
    return "\n".join(textwrap.fill(line, width, max_lines=3) for line in text.splitlines())


def log_axis(axes: Axes, which: str, low: float, high: float) -> None:
    """A logarithmic axis with plain numbers, which has some ticks however narrow it is."""
    axes.set(**{f"{which}scale": "log", f"{which}lim": (low, high)})
    axis, decades = getattr(axes, f"{which}axis"), math.log10(high / low)
    steps = (1,) if decades > 2.5 else (1, 2, 5) if decades > 1 else (1, 1.5, 2, 3, 4, 5, 7)
    axis.set_major_locator(LogLocator(subs=steps, numticks=12))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axis.set_minor_locator(NullLocator())
    axis.set_minor_formatter(NullFormatter())


def horizontal_bars(axes: Axes, rows: pd.DataFrame, **columns_and_look: Any) -> list[Any]:
    """One bar for each row, from the top down. Returns the bars of each hue."""
    plain = {"orient": "y", "saturation": 1, "legend": False, "errorbar": None}
    sns.barplot(rows, ax=axes, **plain, **columns_and_look)
    axes.set_ylabel("")
    return list(axes.containers)


def _compact(svg: str) -> str:
    """Rounds the coordinates of paths and markers to a hundredth of a point."""

    def shorter(attribute: re.Match[str]) -> str:
        return " ".join(re.sub(r"(\.\d\d)\d+", r"\1", attribute[0]).split())

    def tag(found: re.Match[str]) -> str:
        return re.sub(r'\b[dxy]="[^"]*"', shorter, found[0])

    svg = re.sub(r' transform="rotate\(-0 [^"]*"|<g id="line2d_\d+"/>\n', "", svg)
    return re.sub(r"(?m)^ +(?=<)", "", re.sub(r"<(?:path|use) [^>]*>", tag, svg))


def experiment_of(svg: Path) -> str | None:
    """None for a plot of the whole run. A file's name does not give the experiment's back."""
    found = re.search(r'<svg data-experiment="([^"]*)"', svg.read_text(encoding="utf-8"))
    return unescape(found[1]) if found else None


class Plot:
    """`panels` are the axes, row by row. `width` and `height` are those of one, in inches."""

    def __init__(
        self, count: int = 1, columns: int = 1, width: float = 4.6, height: float = 3.9
    ) -> None:
        columns = min(count, columns)
        rows = math.ceil(count / columns)
        self.figure = Figure((width * columns + 0.6, height * rows + 0.9), layout="constrained")
        grid = self.figure.add_gridspec(rows, columns)
        self.panels = [self.figure.add_subplot(grid[place]) for place in range(count)]
        self.legend: dict[str, Artist] = {}
        self._points: list[tuple[Line2D, list[str]]] = []
        self.bars: list[tuple[Artist, str]] = []  # Each with what it says under the pointer.

    def draw(
        self, axes: Axes, x: Any, y: Any, label: str = "", texts: Sequence[str] = (), **look: Any
    ) -> None:
        """Draws points or a line. `texts` are what the points say when the pointer is on them."""
        (line,) = axes.plot(x, y, **look)
        if label:
            self.legend.setdefault(label, line)
        self.name_points(line, texts)

    def series_lines(
        self, axes: Axes, rows: pd.DataFrame, x: str, y: str, style: Style, **look: Any
    ) -> list[tuple[Line2D, pd.DataFrame]]:
        """Draws a line for each series, in its look. Returns each line with its rows."""
        ordered, before = style.in_order(rows.sort_values(x)), len(axes.lines)
        names = [series for series, _, _ in ordered]
        sns.lineplot(
            rows, x=x, y=y, hue="series", hue_order=names, estimator=None, legend=False, ax=axes
        )
        drawn = []
        for (_, own, points), line in zip(ordered, axes.lines[before:], strict=True):
            line.set(**own.options, markeredgecolor=own.colour, **look)
            self.name_points(line, list(map(point_text, points.to_dict("records"))))
            drawn.append((line, points))
        return drawn

    def name_points(self, line: Line2D, texts: Sequence[str]) -> None:
        """Gives each point of a line the text that it shows under the pointer."""
        self._points.append((line, list(texts)))

    def _targets(self) -> Iterator[str]:
        """An unseen circle on each point and box on each bar, with its text as the title."""
        scale, top = POINTS_AN_INCH / self.figure.dpi, self.figure.bbox.height
        for line, texts in self._points:
            places = line.get_transform().transform(line.get_xydata())
            for (x, y), text in zip(places, texts, strict=False):
                yield (
                    f'<circle class="point" cx="{x * scale:.1f}" cy="{(top - y) * scale:.1f}" '
                    f'r="5" fill-opacity="0"><title>{escape(text)}</title></circle>\n'
                )
        for bar, text in self.bars:
            box = bar.get_window_extent().padded(2, 0)  # So that the shortest can be reached.
            yield (
                f'<rect class="point" x="{box.xmin * scale:.1f}" y="{(top - box.ymax) * scale:.1f}"'
                f' width="{box.width * scale:.1f}" height="{box.height * scale:.1f}" '
                f'fill-opacity="0"><title>{escape(text)}</title></rect>\n'
            )

    def _finish(self, title: str, notes: Sequence[str]) -> None:
        figure = self.figure
        if labels := list(map(wrapped, self.legend)):
            longest = max(len(line) for label in labels for line in label.splitlines())
            figure.set_figwidth(figure.get_figwidth() + 0.8 + LEGEND_INCHES_A_LETTER * longest)
            figure.legend(list(self.legend.values()), labels, loc="outside right center")
        width = int(figure.get_figwidth() * 15)
        figure.suptitle(textwrap.fill(title, width * 3 // 5), fontweight="bold", x=0.01, ha="left")
        lines = (line for note in notes for line in note.splitlines())
        footer = "\n".join(textwrap.fill(line, width) for line in lines)
        figure.set_figheight(figure.get_figheight() + 0.13 * footer.count("\n"))
        figure.supxlabel(footer, fontsize=8, color=GREY, x=0.01, ha="left")

    def save(self, stem: Path, title: str, notes: Sequence[str], experiment: str = "") -> None:
        """Writes PNG and SVG. The SVG names the experiment, for `experiment_of`."""
        self._finish(title, notes)
        figure, drawing = self.figure, io.StringIO()
        figure.set_dpi(DOTS_AN_INCH)
        if layout := figure.get_layout_engine():
            layout.execute(figure)  # Once, since it is the slow part.
        figure.set_layout_engine(None)
        with replacing(stem.with_name(f"{stem.name}.png")) as partial:
            figure.savefig(partial, dpi=DOTS_AN_INCH, pil_kwargs={"compress_level": 3})
        figure.savefig(drawing, format="svg", metadata=dict.fromkeys(_METADATA))
        svg = _compact(drawing.getvalue()).removesuffix("</svg>\n")
        if experiment:
            svg = svg.replace("<svg ", f'<svg data-experiment="{escape(experiment)}" ', 1)
        write_text(stem.with_name(f"{stem.name}.svg"), f"{svg}{''.join(self._targets())}</svg>\n")
