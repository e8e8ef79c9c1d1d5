"""The layout of `results/<device>/`.

Every job has a description in `jobs/`, written while planning, and a result named by its key.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from ridgepoint.files import RESULTS, project_root, read_json, write_json, write_text
from ridgepoint.spec.card import Card
from ridgepoint.store.jobs import Build, Check, Keyed, Race, Roofs, Run, plain
from ridgepoint.store.reads import Reads, file_state

Job = TypeVar("Job", bound=Keyed)


adapter_for: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def _write_if_different(path: Path, content: Any) -> None:
    """Writes a file that is missing or damaged, and leaves the time of a right one alone."""
    text = json.dumps(content)
    if not path.exists() or path.read_bytes() != text.encode():
        write_text(path, text)


@dataclass(frozen=True)
class Store:
    root: Path

    def job(self, name: str) -> Path:
        return self.root / "jobs" / f"{name}.json"

    def build(self, name: str, suffix: str = "json") -> Path:
        return self.root / "builds" / f"{name}.{suffix}"

    def measured(self, stage: str, key: str) -> Path:
        """`stage` is checks, races or roofs."""
        return self.root / "measured" / stage / f"{key}.json"

    def result(self, job: Build | Check | Race | Roofs) -> Path:
        if isinstance(job, Build):
            return self.build(job.name)
        return self.measured({Check: "checks", Race: "races", Roofs: "roofs"}[type(job)], job.key)

    def files_of_build(self, name: str) -> Reads:
        """The state of each file that a compile writes beside its result."""
        paths = (self.build(name, suffix) for suffix in ("cubin", "so", "cpu.so"))
        return {path.name: state for path in paths if (state := file_state(path))}

    def manifest(self, run: str) -> Path:
        return self.root / "runs" / f"{run}.json"

    def table(self, name: str) -> Path:
        return self.root / f"{name}.parquet"

    @property
    def dispatch_table(self) -> Path:
        return self.root / "dispatch.json"

    @property
    def plots(self) -> Path:
        return self.root / "plots"

    @property
    def drawn(self) -> Path:
        """The originals of `plots`. Snakemake deletes a folder that is a rule's output, and users
        keep files of their own in `plots`."""
        return self.root / ".drawn"

    def own_plots(self) -> list[Path]:
        """The files in `plots` that a run has put there."""
        names = {f"{self.plots.name}/{file.name}" for file in self.drawn.glob("*")}
        for stamp in self.current.parent.glob("plots-*"):
            with suppress(ValueError, TypeError):
                names.update(read_json(stamp))
        return [file for file in self.plots.glob("*") if f"{self.plots.name}/{file.name}" in names]

    @property
    def page(self) -> Path:
        return self.root / "report.html"

    def outputs(self, stage: str) -> list[Path]:
        """The files that a stage writes, beside its stamp."""
        if stage == "plots":
            return [self.drawn, self.page]
        tables = ("timings", "samples", "roofs") if stage == "timings" else (stage,)
        others = [self.root / "config.yaml", self.dispatch_table] if stage == "timings" else []
        return [
            self.root / f"{t}.{suffix}" for t in tables for suffix in ("parquet", "csv")
        ] + others

    @property
    def outdated(self) -> Path:
        return self.root / "outdated"

    def cache(self, kind: str) -> Path:
        """A folder of what only saves time, and may be deleted between runs."""
        return self.root / "cache" / kind

    def log(self, name: str) -> Path:
        return self.root / "logs" / f"{name}.log"

    def stamp(self, stage: str, key: str) -> Path:
        """Tables and plots have fixed names, so a stamp says which run they show."""
        return self.root / ".stamps" / f"{stage}-{key}"

    @property
    def current(self) -> Path:
        """The file that holds the key of the run planned last. The tables depend on it, so that
        one that is asked for by name is rebuilt for a new run."""
        return self.root / ".stamps" / "current"

    def _written_by(self, stage: str) -> Reads:
        files = (file for path in self.outputs(stage) for file in (path, *path.glob("*")))
        return {str(file.relative_to(self.root)): file_state(file) for file in files}

    def write_stamp(self, stage: str, key: str, *more: Path) -> None:
        """Stamps a stage's outputs, and any `more` files that it wrote, with their states."""
        others = {str(file.relative_to(self.root)): file_state(file) for file in more}
        write_json(self.stamp(stage, key), self._written_by(stage) | others)

    def damaged_outputs(self, stage: str, key: str) -> list[Path]:
        """The files that differ from what the stage's stamp says of them."""
        try:
            states = dict(read_json(self.stamp(stage, key)))
        except (ValueError, TypeError):
            return [self.stamp(stage, key)]
        return [self.root / n for n, state in states.items() if file_state(self.root / n) != state]

    def clear_stamps(self, *stages: str) -> None:
        for stage in stages:
            for stamp in self.stamp(stage, "").parent.glob(f"{stage}-*"):
                stamp.unlink()

    def describe_job(self, name: str, job: Keyed) -> None:
        _write_if_different(self.job(name), plain(job))

    def describe(self, run: Run) -> None:
        """Writes the description of each of the run's jobs, and makes the run the current one."""
        jobs: dict[str, Keyed] = {build.name: build for build in run.builds}
        jobs |= {**run.checks, **run.races, run.key: run}
        if run.roofs:
            jobs[run.roofs.key] = run.roofs
        for name, job in jobs.items():
            self.describe_job(name, job)
        _write_if_different(self.current, run.key)

    def load(self, kind: type[Job], name: str) -> Job:
        job: Job = adapter_for(kind).validate_json(self.job(name).read_bytes())
        return job


def store_for(card: Card) -> Store:
    return Store(RESULTS / card.slug)


def recorded_runs() -> list[Path]:
    """The published runs in the working folder, or else those that ship with the project."""
    for base in (Path(), project_root()):
        if tables := sorted(base.glob("results/recorded/*/timings.parquet")):
            return [table.parent for table in tables]
    return []
