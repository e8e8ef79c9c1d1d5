"""The jobs of a run. Each holds all that affects its result, and is named by the hash of that."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import Any

from ridgepoint.plan.card import Card, slug
from ridgepoint.plan.config import Mode
from ridgepoint.plan.keys import key_of
from ridgepoint.plan.operation import Case, Kind, Value


def plain(content: Any) -> Any:
    """Dataclasses as JSON's types."""
    if isinstance(content, Keyed):
        return content.as_plain
    if hasattr(content, "__dataclass_fields__"):
        return _fields(content)
    if isinstance(content, dict):
        return {name: plain(value) for name, value in content.items()}
    if isinstance(content, list | tuple):
        return [plain(value) for value in content]
    return content


def _fields(content: Any) -> dict[str, Any]:
    return {name: plain(getattr(content, name)) for name in content.__dataclass_fields__}


@dataclass(frozen=True)
class Keyed:
    @cached_property
    def as_plain(self) -> dict[str, Any]:
        """Kept, since one candidate is part of many jobs."""
        return _fields(self)

    @cached_property
    def key(self) -> str:
        return key_of(plain(self))


@dataclass(frozen=True)
class Headers:
    package: str
    version: str
    folder: str


@dataclass(frozen=True)
class Build(Keyed):
    """With an `executor`, the source is also compiled to run on that. With `headers`, it is a
    peer, and becomes a shared library. `templates` are kernels to instantiate."""

    source: str
    source_key: str
    defines: dict[str, Value]
    flags: str
    arch: str
    nvcc: str
    code_key: str
    executor: str
    headers: Headers | None
    includes: tuple[str, ...] = ()
    templates: tuple[str, ...] = ()

    @cached_property
    def name(self) -> str:
        """Starts with the file's name, so that a reader can find its SASS."""
        return f"{slug(PurePath(self.source).stem)[:60] or 'kernel'}-{self.key}"


@dataclass(frozen=True)
class Candidate(Keyed):
    """`build` is None for a library, and where `skipped` gives a reason."""

    variant: str
    kind: Kind
    params: dict[str, Value]
    series: str
    build: str | None
    skipped: str = ""
    version: str = ""  # Of an optional peer.


@dataclass(frozen=True)
class Setting:
    """What all measurements of a run share. `tools` names the builds of the measuring kernels,
    and `executor` that of the CPU executor, in a run that uses it."""

    card: Card
    seed: int
    label: str
    versions: dict[str, str]
    code_key: str
    tools: dict[str, str]
    executor: str


@dataclass(frozen=True)
class Check(Keyed):
    """Checks candidates at one configured shape, or at all of an operation's edge shapes.

    `kernels` and `callables` are as its experiment declares them.
    """

    operation: str
    operation_key: str
    cases: tuple[Case, ...]
    edge: bool
    candidates: tuple[Candidate, ...]
    reference_build: str | None
    setting: Setting
    kernels: dict[str, dict[str, Any]] = field(default_factory=dict)
    callables: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def operation_name(self) -> str:
        return PurePath(self.operation).name

    @cached_property
    def by_key(self) -> dict[str, Candidate]:
        return {candidate.key: candidate for candidate in self.candidates}

    @property
    def builds(self) -> list[str]:
        names = [*self.setting.tools.values(), self.reference_build]
        names += [candidate.build for candidate in self.candidates]
        return sorted({name for name in names if name})


@dataclass(frozen=True)
class Race(Keyed):
    """Times the candidates that passed `check` and the edge check with the key `edge_check`."""

    check: Check
    edge_check: str
    modes: tuple[Mode, ...]
    l2_multiple: int
    budget_s: float
    drops_losers: bool = False


@dataclass(frozen=True)
class Roofs(Keyed):
    builds: dict[str, str]
    setting: Setting


@dataclass(frozen=True)
class ExperimentJobs:
    """For one set of options. `races` is empty on the CPU.

    `problems` has, for each check, the names that a preset gives it and their calls in a layer.
    """

    name: str
    edge_check: Check
    checks: tuple[Check, ...]
    races: tuple[Race, ...]
    problems: dict[str, dict[str, int]] = field(default_factory=dict)


@dataclass(frozen=True)
class Run(Keyed):
    """`sources` holds the key of each kernel source, and of each operation's Python."""

    config: dict[str, Any]
    setting: Setting
    builds: tuple[Build, ...]
    experiments: tuple[ExperimentJobs, ...]
    roofs: Roofs | None
    output_code_key: str
    recorded_key: str
    sources: dict[str, str]

    @property
    def checks(self) -> dict[str, Check]:
        return {c.key: c for e in self.experiments for c in (e.edge_check, *e.checks)}

    @property
    def races(self) -> dict[str, Race]:
        return {race.key: race for experiment in self.experiments for race in experiment.races}


def row_id(experiment: str, case: Case, candidate: Candidate) -> str:
    """Names a row of the tables, and stays the same while its kernel is edited."""
    return key_of(experiment, case.shape, case.options, candidate.variant, candidate.params)[:10]
