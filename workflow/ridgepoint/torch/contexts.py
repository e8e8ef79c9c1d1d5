"""The context of each device, which the operators open when they first need it."""

import os
import threading
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from torch import Tensor

from ridgepoint import calls
from ridgepoint.store.dispatch import read_dispatch_table

_lock = threading.Lock()
_table: Path | None = None
# By table and device. None is ever closed, since a captured graph may use its counters.
_contexts: dict[tuple[Path | None, int], calls.Context] = {}
KNOWN_CALLS: dict[Hashable, Any] = {}  # The plans that operators.py has found in those contexts.


def use_table(path: str | os.PathLike[str] | None) -> None:
    """Makes later calls choose from a run's dispatch.json, or with None from the recorded one."""
    global _table
    if path is not None:
        read_dispatch_table(Path(path))  # A mistake is then reported here, and not within a model.
    _table = None if path is None else Path(path).resolve()
    KNOWN_CALLS.clear()


def context_of(tensor: Tensor) -> calls.Context:
    key = (_table, index := tensor.get_device())
    if key not in _contexts:
        with _lock:
            if key not in _contexts:
                _contexts[key] = calls.open_context(index if index >= 0 else "cpu", table=_table)
    return _contexts[key]
