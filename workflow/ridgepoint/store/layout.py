"""The layout of `results/<device>/`.

Every job has a description in `jobs/`, written while planning, and a result named by its key.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from ridgepoint.files import project_root, read_json, write_json
from ridgepoint.store.jobs import Keyed, Run, plain

Job = TypeVar("Job", bound=Keyed)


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
    def page(self) -> Path:
        return self.root / "report.html"

    def outputs(self, stage: str) -> list[Path]:
        """The files that a stage writes, beside its stamp."""
        if stage == "plots":
            return [self.plots, self.page]
        tables = ("timings", "samples", "roofs") if stage == "timings" else (stage,)
        others = [self.root / "config.yaml", self.dispatch_table] if stage == "timings" else []
        return [
            self.root / f"{t}.{suffix}" for t in tables for suffix in ("parquet", "csv")
        ] + others

    @property
    def outdated(self) -> Path:
        return self.root / "outdated"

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

    def clear_stamps(self, *stages: str) -> None:
        for stage in stages:
            for stamp in self.stamp(stage, "").parent.glob(f"{stage}-*"):
                stamp.unlink()

    def describe_job(self, name: str, job: Keyed) -> None:
        if not self.job(name).exists():
            write_json(self.job(name), plain(job))

    def describe(self, run: Run) -> None:
        """Writes the description of each of the run's jobs, and makes the run the current one."""
        jobs: dict[str, Keyed] = {build.name: build for build in run.builds}
        jobs |= {**run.checks, **run.races, run.key: run}
        if run.roofs:
            jobs[run.roofs.key] = run.roofs
        for name, job in jobs.items():
            self.describe_job(name, job)
        if not self.current.exists() or read_json(self.current) != run.key:
            write_json(self.current, run.key)

    def load(self, kind: type[Job], name: str) -> Job:
        return TypeAdapter(kind).validate_json(self.job(name).read_bytes())


def recorded_runs() -> list[Path]:
    """The published runs in the working folder, or else those that ship with the project."""
    for base in (Path(), project_root()):
        if tables := sorted(base.glob("results/recorded/*/timings.parquet")):
            return [table.parent for table in tables]
    return []
