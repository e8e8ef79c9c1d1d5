"""Keeps plots by the content that they show, so that a run draws only those whose data changed."""

import hashlib
import os
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import pandas as pd

from ridgepoint.files import replacing
from ridgepoint.measure.processes import die_with_parent
from ridgepoint.report.source import Measurements
from ridgepoint.store.keys import key_of

AT_ONCE = 4  # Whatever `--cores` says: the plots come last, and the user is waiting for them.

Drawing = tuple[Callable[..., None], tuple[Any, ...]]  # A function, and its data.


def _content(part: Any) -> str:
    if isinstance(part, list):
        return repr(list(map(_content, part)))
    if isinstance(part, Measurements):
        return _content([part.origin, part.timings])
    if not isinstance(part, pd.DataFrame):
        return repr(part)
    rows = pd.util.hash_pandas_object(part := part.dropna(axis=1, how="all"), index=False)
    return f"{list(part.columns)} {hashlib.sha256(rows.to_numpy().tobytes()).hexdigest()}"


class KeptPlots:
    """`code` names all that the plots depend on beside their data. An entry is a zip file, whose
    checksums tell damage."""

    def __init__(self, cache: Path, code: str, folder: Path) -> None:
        self._cache, self._code, self._folder = cache, code, folder

    def _entry_of(self, drawing: Drawing) -> Path:
        plot, data = drawing
        return self._cache / f"{key_of(self._code, plot.__name__, _content(list(data)))}.zip"

    def _extracted(self, entry: Path) -> bool:
        with suppress(OSError, EOFError, zipfile.BadZipFile, zlib.error, NotImplementedError):
            with zipfile.ZipFile(entry) as kept:
                kept.extractall(self._folder)
            return True
        return False

    def _draw_anew(self, entry: Path, drawing: Drawing) -> None:
        with tempfile.TemporaryDirectory(dir=self._folder) as drawn, replacing(entry) as partial:
            plot, data = drawing
            plot(*data, Path(drawn))
            with zipfile.ZipFile(partial, "w") as kept:
                for file in list(Path(drawn).iterdir()):
                    kept.write(file, file.name)
                    file.replace(self._folder / file.name)

    def draw(self, drawings: Iterable[Drawing]) -> None:
        """Does what each `plot(*data, folder)` does, and forgets all other plots."""
        wanted = {self._entry_of(drawing): drawing for drawing in drawings}
        new = {entry: each for entry, each in wanted.items() if not self._extracted(entry)}
        processes = min(AT_ONCE, len(os.sched_getaffinity(0)))
        with ProcessPoolExecutor(processes, get_context("fork"), die_with_parent) as pool:
            list(pool.map(self._draw_anew, new, new.values()))
        for entry in set(self._cache.glob("*.zip")) - set(wanted):
            entry.unlink()
