"""Finds the key under which a job's result is up to date, and discards damaged results."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from ridgepoint.files import read_json
from ridgepoint.store.jobs import Build, Check, Race, Roofs
from ridgepoint.store.keys import key_of
from ridgepoint.store.layout import Store
from ridgepoint.store.reads import file_state, state_of

Job = TypeVar("Job", Build, Check, Race, Roofs)


def _is_whole(result: Any, folder: Path) -> bool:
    """Whether a result has its parts, and the files beside it are as the job wrote them."""
    if not (isinstance(result, dict) and {"reads", "files", "commit"} <= result.keys()):
        return False
    return all(file_state(folder / name) == state for name, state in result["files"].items())


@dataclass
class Revisions:
    """Without a `store`, no job has a result. `say` is told of each result that is discarded."""

    store: Store | None = None
    say: Callable[[str], None] = lambda note: None
    _state_of: Callable[[str], str | None] = field(default_factory=lambda: cache(state_of))

    def _result(self, path: Path) -> Any:
        try:
            result = read_json(path)
        except FileNotFoundError:
            return None
        except ValueError:
            result = None
        if _is_whole(result, path.parent):
            return result
        self.say(f"{path}, or a file that goes with it, is damaged or missing. It is made again.")
        path.unlink(missing_ok=True)
        return None

    def current(self, job: Job) -> Job:
        """The job itself, unless something that its stored result read has changed. Then it is a
        revision, whose key also holds the new states. The old result stays, so undoing an edit
        measures nothing."""
        while self.store and (result := self._result(self.store.result(job))):
            now = {name: self._state_of(name) for name in result["reads"]}
            if now == result["reads"]:
                break
            job = replace(job, revises=(*job.revises, job.key, key_of(now)))
        return job

    def require_whole_executor(self, name: str) -> None:
        if self.store and (path := self.store.build(name)).exists() and not self._result(path):
            self.store.build(name, "so").unlink(missing_ok=True)
