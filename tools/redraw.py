"""Draws the recordings' plots again from their tables: `python -m tools.redraw`."""

import shutil
import tempfile
from pathlib import Path

from ridgepoint.files import project_root
from ridgepoint.report.cards import plot_cards
from ridgepoint.report.record import copy_published, published_patterns
from ridgepoint.report.render import draw_plots
from ridgepoint.report.source import other_cards, read_measurements
from ridgepoint.spec.card import slug
from ridgepoint.store.layout import Store, recorded_runs
from tools.figures import PAGES


def redraw(recording: Path) -> None:
    """Draws a shipped recording's plots again from its tables. To keep it small, a PNG or a plot
    of a tunable stays only if the docs show it."""

    run = read_measurements(recording)
    published_as = slug(run.provenance["card"]["name"])  # A renewal draws in another folder.
    docs = "".join((project_root() / page).read_text(encoding="utf-8") for page in PAGES)
    with tempfile.TemporaryDirectory() as folder:
        (plots := Path(folder, "plots")).mkdir()
        wanted = zip(run.timings["experiment"], run.timings["operation"], strict=True)
        draw_plots(run, plots, dict(wanted))
        plot_cards([run, *other_cards(run)], plots)
        shutil.rmtree(Store(recording).plots, ignore_errors=True)
        Store(recording).plots.mkdir()
        for pattern in published_patterns(Store(recording)):
            for file in Path(folder).glob(pattern):
                is_extra = file.suffix == ".png" or file.name.startswith("time-")
                if not is_extra or f"{published_as}/plots/{file.stem}.png" in docs:
                    copy_published(file, recording / file.relative_to(folder))


if __name__ == "__main__":
    for each in recorded_runs():
        redraw(each)
