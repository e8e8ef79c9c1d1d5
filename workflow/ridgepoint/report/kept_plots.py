"""Keeps plots by the content that they show, so that a run draws only those whose data changed."""

import hashlib
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from ridgepoint.files import replacing
from ridgepoint.report.source import Measurements
from ridgepoint.store.keys import key_of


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
        self._cache, self._code, self._folder, self._used = cache, code, folder, set[Path]()

    def draw(self, plot: Callable[..., None], *data: Any) -> None:
        """Does what `plot(*data, folder)` does."""
        entry = self._cache / f"{key_of(self._code, plot.__name__, _content(list(data)))}.zip"
        self._used.add(entry)
        with suppress(OSError, EOFError, zipfile.BadZipFile, zlib.error, NotImplementedError):
            with zipfile.ZipFile(entry) as kept:
                kept.extractall(self._folder)
            return
        with tempfile.TemporaryDirectory(dir=self._folder) as drawn, replacing(entry) as partial:
            plot(*data, Path(drawn))
            with zipfile.ZipFile(partial, "w") as kept:
                for file in list(Path(drawn).iterdir()):
                    kept.write(file, file.name)
                    file.replace(self._folder / file.name)

    def forget_unused(self) -> None:
        for entry in set(self._cache.glob("*.zip")) - self._used:
            entry.unlink()
