"""How a guided search came to its winner."""

from pathlib import Path

import pandas as pd
import seaborn as sns

from ridgepoint.report.plot import Plot, log_axis, wrapped
from ridgepoint.report.style import GREY, Style, file_stem
from ridgepoint.store.jobs import Search

MOST_PANELS = 12


def trials_of(searches: list[Search]) -> pd.DataFrame:
    """A row for each trial that has a time. The trials that have none still count."""
    return pd.DataFrame(
        {
            "experiment": search.experiment,
            "search": f"{search.variant} at {search.case}",
            "trial": number,
            "time_us": trial.time_us,
            "params": ", ".join(f"{name}={v}" for name, v in trial.params.items() if v != ""),
        }
        for search in searches
        for number, trial in enumerate(search.trials, 1)
        if trial.time_us
    )


def plot_search(trials: pd.DataFrame, style: Style, folder: Path) -> None:
    """`trials` are those of one experiment."""
    searches = list(trials.groupby("search", sort=False))
    plot = Plot(min(len(searches), MOST_PANELS), 2, 4.4, 2.8)
    for axes, (title, tried) in zip(plot.panels, searches, strict=False):
        texts = [f"{row.params}: {row.time_us:,.2f} µs" for row in tried.itertuples()]
        times = tried["time_us"]
        plot.draw(
            axes, tried["trial"], times, "a trial", texts, marker=".", linestyle="", color=GREY
        )
        sns.lineplot(x=tried["trial"], y=times.cummin(), drawstyle="steps-post", ax=axes)
        plot.legend.setdefault("the best so far", axes.lines[-1])
        log_axis(axes, "y", 0.9 * times.min(), 1.1 * times.max())
        axes.set(title=wrapped(str(title), 40), xlabel="trials", ylabel="µs a call")
    name, shown = trials["experiment"].iloc[0], len(plot.panels)
    note = f"Only {shown} of {len(searches)} searches are shown." if shown < len(searches) else ""
    title = f"{name}: how soon did the search find its winner?"
    plot.save(folder / file_stem("search", name), title, [note, style.footnote], name)
