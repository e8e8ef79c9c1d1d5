"""Publishes a run: its tables, its config and its headline plots."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image

from ridgepoint.config.layers import read_layer
from ridgepoint.errors import UserError
from ridgepoint.report.style import safe_word
from ridgepoint.spec.card import CPU
from ridgepoint.store.layout import Store

PUBLISHED = (
    "*.parquet",
    "config.yaml",
    "dispatch.json",
    "plots/breakdown-*",
    "plots/gain-*",
    "plots/cards.*",
    "plots/roofline.*",
    "plots/roofline-*.svg",
    "plots/ladder.*",
    "plots/bandwidth-*",
    "plots/throughput-*",
)
COLOURS = 64  # A recording is kept in git, so its PNGs get a palette, at a third of the size.


def published_patterns(store: Store) -> list[str]:
    """The files to publish. An experiment with `compare` is about its tunables, so their plots
    are among them."""
    experiments = read_layer(store.root / "config.yaml").content["experiments"]
    return [
        *PUBLISHED,
        *(f"plots/time-{safe_word(e['name'])}-*" for e in experiments if e["compare"]),
    ]


def copy_published(file: Path, to: Path) -> None:
    if file.suffix == ".png":
        with Image.open(file) as image:
            few = image.convert("RGB").quantize(COLOURS, Image.Quantize.FASTOCTREE)
        few.save(to, optimize=True)
    else:
        shutil.copyfile(file, to)


def recording_of(store: Store) -> Store:
    return Store(store.root.parent / "recorded" / store.root.name)


@contextmanager
def new_recording(store: Store) -> Iterator[Store]:
    """Yields a place that replaces the card's recording only once it is complete."""
    staged, target = store.root / ".recording", recording_of(store).root
    shutil.rmtree(staged, ignore_errors=True)
    yield Store(staged)
    shutil.rmtree(target, ignore_errors=True)
    target.parent.mkdir(exist_ok=True)
    staged.rename(target)


def require_whole(config: Mapping[str, Any]) -> None:
    if config.get("only"):
        raise UserError(
            f"This run has only {config['only']}, and a recording of it would lose the rest. "
            "Leave out `only`: what is measured already is not measured again."
        )


def record(store: Store) -> Path:
    if store.root.name == CPU.slug:
        raise UserError("`record` needs a GPU: a run on the CPU has no times to publish.")
    require_whole(read_layer(store.root / "config.yaml").content)
    with new_recording(store) as staged:
        staged.plots.mkdir(parents=True)
        for file in (
            file for pattern in published_patterns(store) for file in store.root.glob(pattern)
        ):
            copy_published(file, staged.root / file.relative_to(store.root))
    return recording_of(store).root
