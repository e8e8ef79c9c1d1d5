"""Turns a validated config into the jobs of one run."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from ridgepoint.files import users_file
from ridgepoint.plan.card import Card
from ridgepoint.plan.config import Config
from ridgepoint.plan.fields import Model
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
from ridgepoint.plan.mistakes import ConfigMistake, at, unknown
from ridgepoint.plan.operation import (
    LIBRARY_KINDS,
    Value,
    Variant,
    macros,
    with_template_values,
)
from ridgepoint.plan.parameters import FLAGS, include_folders
from ridgepoint.plan.space import canonical
from ridgepoint.plan.store import recorded_runs
from ridgepoint.plan.sweep import Entered, Sweep, read_sweep, require_within_limits, series_of

BUILDING_CODE = ("build/cubin.py", "build/library.py", "build/source.py", "build/symbols.py")
EXECUTOR_CODE = ("build/host.py", "device/executor/**/*")
MEASURING_CODE = (
    *("measure/*.py", "device/*.py"),
    *("plan/buffers.py", "plan/floor.py", "plan/launch.py", "plan/operation.py"),
    *("plan/arrays.py", "plan/declared.py", "plan/expression.py", "plan/own_*.py"),
)
OUTPUT_CODE = ("tables/*.py", "report/*")


@dataclass
class _Builds:
    """Collects the builds that the jobs name."""

    card: Card
    nvcc: str
    executor: str
    found: dict[str, Build] = field(default_factory=dict)
    # Many builds share a source, which one plan reads once.
    source_key: Callable[..., str] = field(default_factory=lambda: cache(source_key))

    def name(
        self,
        source: str,
        defines: dict[str, Value] | None = None,
        flags: str = "",
        headers: Headers | None = None,
        includes: tuple[str, ...] = (),
        templates: tuple[str, ...] = (),
    ) -> str:
        includes += tuple(map(users_file, include_folders(flags)))
        asked = canonical([source, defines or {}, flags, includes, templates])
        if asked not in self.found:
            toolchain = (self.card.arch, self.nvcc, code_key(*BUILDING_CODE), self.executor)
            text = (source, self.source_key(source, includes), defines or {}, flags)
            self.found[asked] = Build(*text, *toolchain, headers, includes, templates)
        return self.found[asked].name

    def candidate(self, sweep: Sweep, variant: Variant, params: dict[str, Value]) -> Candidate:
        skipped = variant.objection(self.card, sweep.options, params)
        build, package = None, variant.package
        if variant.source and not skipped:
            defines, flags, headers = macros(variant.parameters, params), str(params[FLAGS]), None
            if variant.kind != "floor":  # A floor serves any operation, and so knows no options.
                defines |= macros(sweep.operation.options, sweep.options)
            if package:
                flags = package.flags
                headers = Headers(package.name, package.version, package.headers)
            values = sweep.options | params
            templates = tuple(with_template_values(name, values) for name in variant.templates)
            build = self.name(variant.source, defines, flags, headers, variant.includes, templates)
        series = series_of(variant, params, sweep.experiment.compare)
        return Candidate(
            variant.name, variant.kind, params, series, build, skipped, variant.versions
        )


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


def _as_given(declarations: Mapping[str, Model]) -> dict[str, Any]:
    return {name: each.model_dump(exclude_unset=True) for name, each in declarations.items()}


def _experiment_jobs(
    sweep: Sweep, entered: list[Entered], config: Config, setting: Setting, builds: _Builds
) -> ExperimentJobs:
    experiment, operation = sweep.experiment, sweep.operation
    candidates = [(builds.candidate(sweep, e.variant, e.params), e.places) for e in entered]
    on_device, defines = operation.device_reference, macros(operation.options, sweep.options)
    edge_cases = tuple(operation.case(*sizes, **sweep.options) for sizes in operation.edge_shapes)
    edge_check = Check(
        sweep.location,
        operation_key(sweep.location),
        edge_cases,
        True,
        # A library picks other kernels for other shapes, so edge shapes would say nothing of it.
        tuple(candidate for candidate, _ in candidates if candidate.kind not in LIBRARY_KINDS),
        builds.name(on_device.source, defines) if on_device else None,
        setting,
        _as_given(experiment.kernels),
        _as_given(experiment.callables),
    )
    checks = tuple(
        replace(
            edge_check,
            cases=(case,),
            edge=False,
            candidates=tuple(candidate for candidate, places in candidates if place in places),
        )
        for place, case in enumerate(sweep.cases)
    )
    for case in (*edge_cases, *sweep.cases):
        try:
            operation.operands(case), operation.flops(case)
        except ValueError as error:
            raise ConfigMistake(("operation",), f"at {case}: {error}") from None
    modes = tuple(sorted(set(experiment.modes)))
    method = (modes, experiment.l2_multiple, config.budget_s, experiment.search is not None)
    races = () if setting.card.is_cpu else tuple(Race(c, edge_check.key, *method) for c in checks)
    return ExperimentJobs(experiment.name, edge_check, checks, races)


def _sweeps(config: Config) -> dict[int, Sweep]:
    """By their places in `experiments`, and narrowed to what `only` names."""
    only_experiment, only_variant = _narrowing(config)
    sweeps = {}
    for index, experiment in enumerate(config.experiments):
        if only_experiment in (None, experiment.name):
            with at("experiments", index):
                sweeps[index] = sweep = read_sweep(experiment)
            if only_variant is not None:
                if only_variant not in (names := [variant.name for variant, _ in sweep.spaces]):
                    raise ConfigMistake(("only",), unknown("variant", only_variant, names))
                kept = [s for s in sweep.spaces if s[0].name == only_variant or s[0].kind != "own"]
                sweeps[index] = replace(sweep, spaces=kept)
    require_within_limits(sweeps)
    return sweeps


def _resolved(config: Config, sweeps: dict[int, Sweep]) -> dict[str, Any]:
    """With its shapes as maps, so that it stands without any CSV file."""
    resolved = config.model_dump(exclude_none=True)
    for index, experiment in enumerate(config.experiments):
        entry = resolved["experiments"][index]
        entry["shapes"] = sweeps[index].shapes if index in sweeps else entry["shapes"]
        entry["kernels"] = _as_given(experiment.kernels)
        entry["callables"] = _as_given(experiment.callables)
    return resolved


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

    sweeps, experiments = _sweeps(config), []
    for index, sweep in sweeps.items():
        with at("experiments", index):
            entered = sweep.entered(config.seed)
            experiments.append(_experiment_jobs(sweep, entered, config, setting, builds))
    roofs = None if card.is_cpu else _roofs(setting, builds)
    sources = {build.source: build.source_key for build in builds.found.values()}
    for experiment in experiments:
        sources[experiment.edge_check.operation] = experiment.edge_check.operation_key
    return Run(
        _resolved(config, sweeps),
        setting,
        tuple(sorted(builds.found.values(), key=lambda build: build.name)),
        tuple(experiments),
        roofs,
        code_key(*OUTPUT_CODE),
        _recorded_key() if card.is_cpu else "",
        sources,
    )
