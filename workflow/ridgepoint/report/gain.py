"""What choosing gains over the library's default, for each GEMM of a layer and for all of it."""

import json
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from matplotlib.artist import setp

from ridgepoint.report.plot import Plot, horizontal_bars
from ridgepoint.report.style import GREY, Style, file_stem
from ridgepoint.tables.rank import MODES, in_order_of_choice, timed

BARS = {"cuBLAS's best": ("#D55E00", "///"), "the best, ours included": ("#0072B2", "")}


@dataclass(frozen=True)
class Gain:
    """`chosen_us` is in the order of BARS."""

    name: str
    calls: int
    default_us: float
    chosen_us: tuple[float, ...]
    note: str = ""


def gains(timings: pd.DataFrame) -> list[Gain]:
    """The gains of one experiment in one mode. The whole layer comes last, if all its GEMMs were
    timed."""
    found, is_whole = [], True
    for _, race in timings.dropna(subset="calls_per_layer").groupby("race", sort=False):
        rows = timed(race)
        rows = rows[rows["kind"].isin(("own", "peer")) & ~rows["prepared"].astype(bool)]
        default = rows[rows["baseline"].astype(bool)]
        if default.empty:
            is_whole = False
            continue
        peer, best = (in_order_of_choice(r)[0] for r in (rows[rows["kind"] == "peer"], rows))
        times = (default["time_us"].iloc[0], (peer["time_us"], best["time_us"]))
        for name, calls in json.loads(race["calls_per_layer"].iloc[0]).items():
            found.append(Gain(name, calls, *times, best["variant"]))
    found.sort(key=lambda gain: gain.name)
    if found and is_whole:
        totals = tuple(sum(g.calls * g.chosen_us[i] for g in found) for i in range(len(BARS)))
        found.append(Gain("the whole layer", 1, sum(g.calls * g.default_us for g in found), totals))
    return found


def plot_gain(timings: pd.DataFrame, style: Style, folder: Path) -> None:
    """`timings` are those of one experiment."""
    by_mode = {mode: gains(timings[timings["mode"] == mode]) for mode in MODES}
    if not (by_mode := {mode: found for mode, found in by_mode.items() if found}):
        return
    height = 0.4 * max(map(len, by_mode.values()))
    plot = Plot(len(by_mode), len(by_mode), width=8, height=1 + height)
    for axes, (mode, found) in zip(plot.panels, by_mode.items(), strict=True):
        rows = pd.DataFrame(
            {"place": place, "choice": choice, "gain": gain.default_us / time - 1, "note": note}
            for place, gain in enumerate(found)
            for choice, time, note in zip(BARS, gain.chosen_us, ("", gain.note), strict=True)
        )
        palette = {choice: colour for choice, (colour, _) in BARS.items()}
        drawn = horizontal_bars(
            axes, rows, x="gain", y="place", hue="choice", palette=palette, left=1
        )
        for (choice, choice_rows), bars in zip(
            rows.groupby("choice", sort=False), drawn, strict=True
        ):
            setp(bars, hatch=BARS[str(choice)][1])
            texts = [
                f"{1 + row['gain']:.2f}x  {row['note']}" for row in choice_rows.to_dict("records")
            ]
            axes.bar_label(bars, texts, padding=3, fontsize=8)
            plot.legend[str(choice)] = bars[0]
        names = (
            (f"{g.calls} x " if g.calls > 1 else "") + f"{g.name}, {g.default_us:,.1f} µs"
            for g in found
        )
        axes.set_yticks(range(len(found)), list(names))
        axes.axvline(1, color=GREY)
        axes.set(title=mode, xlabel="speed-up over the default", ylim=(len(found) - 0.5, -0.5))
        axes.set_xlim(right=1 + 1.5 * max(0.02, axes.get_xlim()[1] - 1))
        axes.grid(False)
    name = timings["experiment"].iloc[0]
    notes = ["Times are the default's. It stays the choice unless another is clearly faster."]
    title = f"{name}: what does choosing each GEMM's algorithm gain over cuBLAS's default?"
    plot.save(folder / file_stem("gain", name), title, [*notes, style.footnote], name)
