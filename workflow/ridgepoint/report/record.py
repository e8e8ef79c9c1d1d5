"""Publishes a run: its tables, its config and its headline plots."""

import shutil
from pathlib import Path

from ridgepoint.config.layers import read_layer
from ridgepoint.errors import UserError
from ridgepoint.report.style import safe_word
from ridgepoint.spec.card import CPU
from ridgepoint.store.layout import Store

PUBLISHED = (
    "*.parquet",
    "config.yaml",
    "dispatch.json",
    "plots/gain-*",
    "plots/cards.*",
    "plots/roofline.*",
    "plots/ladder.*",
    "plots/bandwidth-*",
    "plots/throughput-*",
)


def _patterns(store: Store) -> list[str]:
    """The files to publish. An experiment with `compare` is about its tunables, so their plots
    are among them."""
    experiments = read_layer(store.root / "config.yaml").content["experiments"]
    return [
        *PUBLISHED,
        *(f"plots/time-{safe_word(e['name'])}-*" for e in experiments if e["compare"]),
    ]


def record(store: Store) -> Path:
    """Replaces the card's recording only once the new one is complete."""
    if store.root.name == CPU.slug:
        raise UserError("`record` needs a GPU: a run on the CPU has no times to publish.")
    target = store.root.parent / "recorded" / store.root.name
    staged = store.root / ".recording"
    shutil.rmtree(staged, ignore_errors=True)
    (staged / "plots").mkdir(parents=True)
    for file in (file for pattern in _patterns(store) for file in store.root.glob(pattern)):
        shutil.copyfile(file, staged / file.relative_to(store.root))
    shutil.rmtree(target, ignore_errors=True)
    target.parent.mkdir(exist_ok=True)
    return staged.rename(target)
