"""Turns a validated config into the jobs of one run."""

import hashlib
from dataclasses import dataclass, field

from ridgepoint.plan.card import Card
from ridgepoint.plan.config import Config, ConfigMistake, Experiment, Place, unknown
from ridgepoint.plan.jobs import (
    Build,
    Candidate,
    Check,
    ExperimentJobs,
    Headers,
    Race,
    Roofs,
    Run,
    Setting,
)
from ridgepoint.plan.keys import code_key, key_of, operation_key, source_key
from ridgepoint.plan.operation import (
    LIBRARY_KINDS,
    Case,
    Operation,
    Value,
    Variant,
    load_operation,
    macros,
    operation_folders,
)
from ridgepoint.plan.store import recorded_runs
from ridgepoint.plan.sweep import FLAGS, canonical, cases_of, entrants_of, series_of

BUILDING_CODE = ("build/cubin.py", "build/library.py")
EXECUTOR_CODE = ("build/host.py", "device/executor/**/*")
MEASURING_CODE = (
    *("measure/*.py", "device/*.py"),
    *("plan/buffers.py", "plan/floor.py", "plan/launch.py", "plan/operation.py"),
)
OUTPUT_CODE = ("tables/*.py", "report/*")


@dataclass
class _Builds:
    """Collects the builds that the jobs name."""

    card: Card
    nvcc: str
    executor: str
    found: dict[str, Build] = field(default_factory=dict)

    def name(
        self,
        source: str,
        defines: dict[str, Value] | None = None,
        flags: str = "",
        headers: Headers | None = None,
    ) -> str:
        toolchain = (self.card.arch, self.nvcc, code_key(*BUILDING_CODE), self.executor)
        build = Build(source, source_key(source), defines or {}, flags, *toolchain, headers)
        self.found[build.name] = build
        return build.name

    def candidate(
        self,
        operation: Operation,
        options: dict[str, Value],
        variant: Variant,
        params: dict[str, Value],
        series: str,
    ) -> Candidate:
        skipped = variant.objection(self.card, options, params)
        build, package = None, variant.package
        if variant.source and not skipped:
            defines, flags, headers = macros(variant.parameters, params), str(params[FLAGS]), None
            if variant.kind != "floor":  # A floor serves any operation, and so knows no options.
                defines |= macros(operation.options, options)
            if package:
                flags = package.flags
                headers = Headers(package.name, package.version, package.headers)
            build = self.name(variant.source, defines, flags, headers)
        version = package.version if package else ""
        return Candidate(variant.name, variant.kind, params, series, build, skipped, version)


def _narrowing(config: Config) -> tuple[str | None, str | None]:
    """The experiment and variant that `only` names. An experiment's name may hold a slash."""
    names = [experiment.name for experiment in config.experiments]
    for index, name in enumerate(names):
        if name in names[:index]:
            raise ConfigMistake(
                ("experiments", index, "name"), f"two experiments are named {name!r}"
            )
    if config.only is None or config.only in names:
        return config.only, None
    experiment, _, variant = config.only.rpartition("/")
    if experiment not in names:
        raise ConfigMistake(("only",), unknown("experiment", experiment or variant, names))
    return experiment, variant


def _experiment_jobs(
    experiment: Experiment,
    place: Place,
    only_variant: str | None,
    config: Config,
    setting: Setting,
    builds: _Builds,
) -> ExperimentJobs:
    if experiment.operation not in operation_folders():
        message = unknown("operation", experiment.operation, operation_folders())
        raise ConfigMistake((*place, "operation"), message)
    operation = load_operation(experiment.operation)
    cases = cases_of(experiment, operation, place)
    entrants = entrants_of(experiment, operation, place)
    if only_variant is not None:
        names = dict.fromkeys(variant.name for variant, _ in entrants)
        if only_variant not in names:
            raise ConfigMistake(("only",), unknown("variant", only_variant, names))
        entrants = [(v, p) for v, p in entrants if v.name == only_variant or v.kind != "own"]

    # Sorted, so that the order of a config's entries changes no key.
    entrants.sort(key=lambda entrant: (entrant[0].name, canonical(entrant[1])))
    options = cases[0].options
    candidates = tuple(
        builds.candidate(
            operation, options, variant, params, series_of(variant, params, experiment.compare)
        )
        for variant, params in entrants
    )
    on_device = operation.device_reference
    reference = (
        builds.name(on_device.source, macros(operation.options, options)) if on_device else None
    )

    def check(cases: tuple[Case, ...], edge: bool) -> Check:
        # A library picks other kernels for other shapes, so edge shapes would say nothing of it.
        chosen = tuple(c for c in candidates if not (edge and c.kind in LIBRARY_KINDS))
        name = operation.name
        return Check(name, operation_key(name), cases, edge, chosen, reference, setting)

    edge_cases = tuple(operation.case(*sizes, **options) for sizes in operation.edge_shapes)
    edge_check = check(edge_cases, edge=True)
    checks = tuple(check((case,), edge=False) for case in cases)
    modes = tuple(sorted(set(experiment.modes)))
    method = (modes, experiment.l2_multiple, config.budget_s)
    races = tuple(Race(check, edge_check.key, *method) for check in checks)
    return ExperimentJobs(experiment.name, edge_check, checks, () if setting.card.is_cpu else races)


def _roofs(setting: Setting, builds: _Builds) -> Roofs:
    sources = ["roofs", "floor_vector"] + ["floor_bulk"] * (setting.card.capability >= 90)
    return Roofs({source: builds.name(f"common/{source}.cu") for source in sources}, setting)


def _recorded_key() -> str:
    tables = (table for run in recorded_runs() for table in sorted(run.glob("*.parquet")))
    return key_of([hashlib.sha256(table.read_bytes()).hexdigest() for table in tables])


def plan_run(config: Config, card: Card, versions: dict[str, str]) -> Run:
    executor = f"executor-{key_of(code_key(*EXECUTOR_CODE), versions)}" if card.is_cpu else ""
    builds = _Builds(card, versions["nvcc"], executor)
    tools = {"operands": builds.name("common/operands.cu")}
    if not card.is_cpu:
        tools["scrub"] = builds.name("common/floor_vector.cu")
        tools["activation"] = builds.name("common/activation.cu")
    measuring = code_key(*MEASURING_CODE)
    setting = Setting(card, config.seed, config.label, versions, measuring, tools, executor)

    only_experiment, only_variant = _narrowing(config)
    experiments = tuple(
        _experiment_jobs(experiment, ("experiments", index), only_variant, config, setting, builds)
        for index, experiment in enumerate(config.experiments)
        if only_experiment in (None, experiment.name)
    )
    roofs = None if card.is_cpu else _roofs(setting, builds)
    sources = {build.source: build.source_key for build in builds.found.values()}
    for experiment in experiments:
        sources[experiment.edge_check.operation] = experiment.edge_check.operation_key
    return Run(
        config.model_dump(exclude_none=True),
        setting,
        tuple(builds.found[name] for name in sorted(builds.found)),
        experiments,
        roofs,
        code_key(*OUTPUT_CODE),
        _recorded_key() if card.is_cpu else "",
        sources,
    )
