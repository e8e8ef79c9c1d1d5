"""The plot and the table of `ridgepoint timeline`."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch

from ridgepoint.report.cells import Cells
from ridgepoint.report.plot import Plot, wrapped

MOST_BLOCKS, MOST_PANELS = 264, 12
_COLOURS = ("#BBBBBB", "#56B4E9", "#E69F00", "#009E73", "#CC79A7", "#F0E442", "#D55E00", "#0072B2")
_HATCHES = ("", "xxx", "///", "", "...", "\\\\\\", "+++", "||")


def totals(spans: pd.DataFrame) -> list[Cells]:
    """What a warp of each role spends in each span, in the mean."""
    rows = []
    timed = spans.assign(us=spans["end_us"] - spans["start_us"])
    for (kernel, role), role_rows in timed.groupby(["kernel", "role"], sort=False):
        warps = len(role_rows.drop_duplicates(["block", "warp"]))
        for span, marked in role_rows.groupby("span", sort=False):
            rows.append(
                {"experiment": str(kernel), "role": str(role), "span": str(span)}
                | {"times a warp": f"{len(marked) / warps:,.1f}"}
                | {"µs a warp": f"{marked['us'].sum() / warps:,.2f}"}
                | {"of its time": f"{marked['us'].sum() / max(1e-9, role_rows['us'].sum()):.0%}"}
            )
    return rows


def plot_timeline(spans: pd.DataFrame, name: str, notes: Sequence[str], stem: Path) -> None:
    """A panel for each launch and role, with a row for each block: its first warp of that role."""
    panels = list(spans.groupby(["kernel", "role"], sort=False))
    notes = ["Each row is a block's first warp of that role.", *notes]
    if len(panels) > MOST_PANELS:
        notes.append(f"The first {MOST_PANELS} of {len(panels)} roles are drawn.")
    if spans["block"].nunique() > MOST_BLOCKS:
        notes.append(f"Blocks are drawn at even steps, {MOST_BLOCKS} at most.")
    pairs = zip(itertools.cycle(_COLOURS), itertools.cycle(_HATCHES))
    looks = {
        span: {"facecolor": colour, "hatch": hatch, "edgecolor": "#00000060", "linewidth": 0}
        for span, (colour, hatch) in zip(spans["span"].unique(), pairs, strict=False)
    }
    plot = Plot(min(len(panels), MOST_PANELS), width=10, height=2.6)
    plot.legend = {span: Patch(**look) for span, look in looks.items()}  # type: ignore[arg-type]
    for axes, ((kernel, role), rows) in zip(plot.panels, panels, strict=False):
        blocks = np.sort(rows["block"].unique())
        step = -(-len(blocks) // MOST_BLOCKS)
        is_first = rows["warp"] == rows.groupby("block")["warp"].transform("min")
        for span, marked in rows[is_first & rows["block"].isin(blocks[::step])].groupby("span"):
            left, right, top = marked["start_us"], marked["end_us"], marked["block"] - 0.45 * step
            bottom = top + 0.9 * step
            corners = np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
            axes.add_collection(PolyCollection(corners.transpose(2, 0, 1), **looks[span]))  # type: ignore[arg-type]
        end = spans.loc[spans["kernel"] == kernel, "end_us"].max()
        axes.set(xlim=(0, max(end, 1e-3)), ylim=(blocks[-1] + step / 2, blocks[0] - step / 2))
        axes.set(title=wrapped(f"{role}, in {kernel}", 110), ylabel="block")
        axes.set_xlabel("µs since the launch's first track began")
        axes.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        axes.grid(False)
    plot.save(stem, f"{name}: what does each warp do when?", notes)
