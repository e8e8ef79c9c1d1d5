"""Keeps references on disk by content, so that an edit to a kernel does not compute them again."""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgepoint.files import read_json, write_json
from ridgepoint.measure.worker import Progress
from ridgepoint.store.jobs import Check, plain
from ridgepoint.store.keys import key_of
from ridgepoint.store.layout import Store
from ridgepoint.store.reads import MODULE, state_of

Named = dict[str, NDArray[Any]]

MOST_BYTES = 4 << 30  # Beyond this, what was used longest ago is deleted.
FEWEST_SECONDS, BYTES_A_SECOND = 0.05, 1e9  # What is quicker to compute than that is not kept.
_version_of = cache(state_of)


def _checksum(array: NDArray[Any]) -> str:
    """Tells damage, at the speed of memory. All kept arrays have 8-byte elements."""
    return f"{array.dtype} {array.shape} {array.view(np.uint64).sum()}"


def _bytes_in(entry: Path) -> int:
    return sum(file.stat().st_size for file in entry.iterdir())


def _make_room(folder: Path, nbytes: int) -> bool:
    entries = sorted(folder.glob("[!.]*"), key=lambda entry: entry.stat().st_mtime)
    total = nbytes + sum(map(_bytes_in, entries))
    while total > MOST_BYTES and entries and nbytes <= MOST_BYTES:
        total -= _bytes_in(entries[0])
        shutil.rmtree(entries.pop(0))
    return total <= MOST_BYTES and shutil.disk_usage(folder).free > nbytes + MOST_BYTES


@dataclass(frozen=True)
class KeptArrays:
    """An entry is named by `key`, and holds only while all that its worker had read is the same.
    So nothing is kept unless `progress` knows what that is."""

    folder: Path = Path()
    progress: Progress | None = None
    key: str = ""

    def of(self, *parts: Any) -> "KeptArrays":
        return replace(self, key=key_of(self.key, parts))

    def _load(self, progress: Progress) -> Named | None:
        entry = self.folder / self.key
        index = read_json(entry / "index.json")
        for name, state in index["reads"].items():
            if (_version_of if name.startswith(MODULE) else state_of)(name) != state:
                return None
        arrays = {}
        for place, (name, checksum) in enumerate(index["arrays"].items()):
            arrays[name] = np.asarray(np.load(entry / f"{place}.npy", mmap_mode="c"))
            if _checksum(arrays[name]) != checksum:
                return None
        progress.note_reads(index["reads"])  # The reference would have read them.
        os.utime(entry)
        return arrays

    def _save(self, arrays: Named, progress: Progress) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(entry := self.folder / self.key, ignore_errors=True)
        if not _make_room(self.folder, sum(array.nbytes for array in arrays.values())):
            return
        progress.catch_up_on_reads()
        reads = dict(progress.reads or {})
        reads |= {name: _version_of(name) for name in reads if name.startswith(MODULE)}
        (partial := self.folder / f".partial-{os.getpid()}").mkdir()
        try:
            for place, array in enumerate(arrays.values()):
                np.save(partial / f"{place}.npy", array)
            checksums = {name: _checksum(array) for name, array in arrays.items()}
            write_json(partial / "index.json", {"reads": reads, "arrays": checksums})
            partial.rename(entry)
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def or_else(self, compute: Callable[[], Named]) -> Named:
        """An entry that is missing, damaged or outdated is computed, and one that cannot be
        written is not kept."""
        if not self.progress or self.progress.reads is None:
            return compute()
        with suppress(OSError, ValueError, EOFError, KeyError, TypeError, AttributeError):
            if arrays := self._load(self.progress):
                return arrays
        start = time.monotonic()
        arrays = compute()
        nbytes = sum(array.nbytes for array in arrays.values())
        if time.monotonic() - start > max(FEWEST_SECONDS, nbytes / BYTES_A_SECOND):
            with suppress(OSError):
                self._save(arrays, self.progress)
        return arrays


NOTHING_KEPT = KeptArrays()


def references_of(check: Check, store: Store, progress: Progress) -> KeptArrays:
    what = (check.operation, check.operation_key, plain(check.setting))
    return KeptArrays(store.cache("references"), progress).of(*what)
