"""The jobs of a run. Each holds all that affects its result, and is named by the hash of that."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import Any

from ridgepoint.config.models import Cache, Mode
from ridgepoint.files import operation_name
from ridgepoint.spec.card import Card, slug
from ridgepoint.spec.case import Case, Value
from ridgepoint.spec.variant import Kind
from ridgepoint.store.keys import key_of

# The variables that change what nvcc or its preprocessor does.
COMPILER_VARIABLES = (
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "CUDAFE_FLAGS",
    "CUDA_HOME",
    "INCLUDES",
    "NVCC_APPEND_FLAGS",
    "NVCC_CCBIN",
    "NVCC_PREPEND_FLAGS",
    "PTXAS_FLAGS",
    "SYSTEM_INCLUDES",
)


def plain(content: Any) -> Any:
    """Converts dataclasses, recursively, to the types that JSON has."""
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
    """A job, or part of one, whose key is the hash of its fields."""

    @cached_property
    def as_plain(self) -> dict[str, Any]:
        """Cached, because one candidate is part of many jobs."""
        return _fields(self)

    @cached_property
    def key(self) -> str:
        return key_of(plain(self))


@dataclass(frozen=True)
class Revisable(Keyed):
    """A job with a result. `revises` is explained in revisions.py."""

    revises: tuple[str, ...] = field(default=(), kw_only=True)


@dataclass(frozen=True)
class Headers:
    package: str
    version: str
    folder: str


@dataclass(frozen=True)
class Build(Revisable):
    """One compilation of one source.

    With an `executor`, the source is also compiled for the CPU executor. With `launchers`, it
    becomes a shared library. `headers` are those of a peer's package. `templates`, `instances`,
    `launchers` and `symbols` are as in Variant.
    `environment` holds the variables that reach nvcc.
    """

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
    instances: tuple[str, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)
    launchers: tuple[str, ...] = ()
    symbols: tuple[str, ...] = ()

    @cached_property
    def name(self) -> str:
        """The name starts with that of the source file, so that a reader can find its SASS."""
        return f"{slug(PurePath(self.source).stem)[:60] or 'kernel'}-{self.key}"


@dataclass(frozen=True)
class Candidate(Keyed):
    """A variant with values for its parameters. `build` is None for a library, and for a
    candidate that is `skipped`. A sequence has the builds of its `parts`, and that of the last."""

    variant: str
    kind: Kind
    params: dict[str, Value]
    series: str
    build: str | None
    skipped: str = ""
    version: str = ""  # The version of an optional peer, or the key of a function's code.
    fixed: dict[str, int] = field(default_factory=dict)  # The only sizes that it takes.
    in_python: bool = False  # Whether a call runs a Python function, with or without a build.
    declared: bool = False  # Whether a user declared it.
    parts: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Setting:
    """What all measurements of a run share. `tools` names the builds of the harness kernels, and
    `executor` the build of the CPU executor, if the run uses it."""

    card: Card
    seed: int
    label: str
    versions: dict[str, str]
    code_key: str
    tools: dict[str, str]
    executor: str


@dataclass(frozen=True)
class Check(Revisable):
    """Checks candidates at one configured shape, or at all of an operation's edge shapes.

    `kernels` and `callables` are as its experiment declares them. `found_for` has the edge shapes
    that were found for some candidates' `requires`, each with the keys of those candidates.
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
    found_for: dict[str, list[str]] = field(default_factory=dict)

    def enters(self, candidate: Candidate, case: Case) -> bool:
        is_meant = candidate.key in self.found_for.get(str(case), [candidate.key])
        return is_meant and candidate.fixed.items() <= case.shape.items()

    @property
    def operation_name(self) -> str:
        return operation_name(self.operation)

    @cached_property
    def by_key(self) -> dict[str, Candidate]:
        return {candidate.key: candidate for candidate in self.candidates}

    @property
    def builds(self) -> list[str]:
        names = [*self.setting.tools.values(), self.reference_build]
        names += [name for c in self.candidates for name in (c.build, *c.parts.values())]
        return sorted({name for name in names if name})

    @property
    def runs_users_python(self) -> bool:
        return self.operation.startswith("./") or bool(self.callables)

    @property
    def functions(self) -> list[Candidate]:
        """The candidates that will run a Python function."""
        return [c for c in self.candidates if c.in_python and not c.skipped]


@dataclass(frozen=True)
class Race(Revisable):
    """Times the candidates that passed `check` and the edge check with the key `edge_check`."""

    check: Check
    edge_check: str
    modes: tuple[Mode, ...]
    l2_multiple: int
    budget_s: float
    drops_losers: bool = False
    cache: Cache = "cold"
    breakdown: bool = False

    @property
    def setting(self) -> Setting:
        return self.check.setting


@dataclass(frozen=True)
class Roofs(Revisable):
    builds: dict[str, str]
    setting: Setting


@dataclass(frozen=True)
class UsefulWork:
    """What the rates of a case follow from. `streamed_bytes` come from memory even where the other
    operands are resident."""

    bytes: int
    streamed_bytes: int
    flops: int
    tokens: int | None
    roof: str


@dataclass(frozen=True)
class ExperimentJobs:
    """The jobs of one experiment, for one set of options. `races` is empty on the CPU.

    `case_names` holds, for each check's key, the names that a preset gives to its case, each with
    its number of calls in a layer.

    The fields after it spare the tables and the summary from loading the operation, which takes
    seconds if it imports PyTorch. `work` is by a check's key, and lacks the cases whose work
    depends on their inputs. `requires` has the condition of each variant that a user declared, and
    `packages` the version of each package that a candidate needs.
    """

    name: str
    edge_check: Check
    checks: tuple[Check, ...]
    races: tuple[Race, ...]
    case_names: dict[str, dict[str, int]] = field(default_factory=dict)
    baseline: str | None = None
    work: dict[str, UsefulWork] = field(default_factory=dict)
    requires: dict[str, str] = field(default_factory=dict)
    packages: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class SearchTrial:
    params: dict[str, Value]
    time_us: float | None  # None where it was skipped, or failed.


@dataclass(frozen=True)
class Search:
    """The trials of a guided search, in their order."""

    experiment: str
    variant: str
    case: Case
    trials: tuple[SearchTrial, ...]


@dataclass(frozen=True)
class Run(Keyed):
    """All jobs of a run."""

    config: dict[str, Any]
    setting: Setting
    builds: tuple[Build, ...]
    experiments: tuple[ExperimentJobs, ...]
    roofs: Roofs | None
    output_code_key: str
    recorded_key: str
    mistakes: dict[str, str] = field(default_factory=dict)  # Why each experiment is left out.
    searches: tuple[Search, ...] = ()

    @property
    def checks(self) -> dict[str, Check]:
        return {c.key: c for e in self.experiments for c in (e.edge_check, *e.checks)}

    @property
    def races(self) -> dict[str, Race]:
        return {race.key: race for experiment in self.experiments for race in experiment.races}

    @property
    def keys_by_stage(self) -> dict[str, list[str]]:
        """The keys of the jobs that need the device. The stages are in the order of a run."""
        roofs = [self.roofs.key] if self.roofs else []
        return {"checks": list(self.checks), "roofs": roofs, "races": list(self.races)}

    @property
    def jobs(self) -> list[Build | Check | Race | Roofs]:
        roofs = [self.roofs] if self.roofs else []
        return [*self.builds, *self.checks.values(), *self.races.values(), *roofs]


def row_id(experiment: str, case: Case, candidate: Candidate) -> str:
    """The id of a row of the tables. It stays the same while the row's kernel is edited."""
    return key_of(experiment, case.shape, case.options, candidate.variant, candidate.params)[:10]
