"""Turns a validated config into the jobs of one run."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from ridgepoint.config.models import Config
from ridgepoint.config.presets import names_a_preset
from ridgepoint.plan.builds import Builds
from ridgepoint.plan.sweep import (
    Sweep,
    SweptCandidate,
    read_sweeps,
    require_within_limits,
    series_of,
)
from ridgepoint.spec.card import Card
from ridgepoint.spec.fields import Model
from ridgepoint.spec.mistakes import ConfigMistake, at, unknown
from ridgepoint.spec.parameters import macros
from ridgepoint.spec.reference import DeviceReference
from ridgepoint.spec.variant import LIBRARY_KINDS
from ridgepoint.store.jobs import (
    Candidate,
    Check,
    ExperimentJobs,
    Race,
    Roofs,
    Run,
    Setting,
)
from ridgepoint.store.keys import code_key, key_of, operation_key
from ridgepoint.store.layout import Store, recorded_runs
from ridgepoint.store.revisions import Revisions

MEASURING_CODE = ("spec/*.py", "catalog/*.py", "device/*.py", "measure/*.py")
OUTPUT_CODE = ("tables/*.py", "report/**/*")


def _candidate(
    sweep: Sweep, swept: SweptCandidate, builds: Builds, instances: Iterable[str]
) -> Candidate:
    variant, params, build = swept.variant, swept.params, None
    skipped = variant.objection(builds.card, sweep.options, params)
    if variant.source and not skipped:
        build = builds.of_variant(sweep.operation, sweep.options, variant, params, instances).name
    series = series_of(variant, params, sweep.experiment.compare)
    return Candidate(variant.name, variant.kind, params, series, build, skipped, variant.versions)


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
    sweep: Sweep, config: Config, setting: Setting, builds: Builds
) -> ExperimentJobs:
    experiment, operation = sweep.experiment, sweep.operation
    swept = sweep.candidates(config.seed)
    instances = defaultdict[str, set[str]](set)  # One build serves all candidates of a variant.
    for each in swept:
        instances[each.variant.name].update(each.variant.instances(each.params))
    candidates = [
        (_candidate(sweep, each, builds, instances[each.variant.name]), each.places)
        for each in swept
    ]
    on_device, defines = operation.device_reference, macros(operation.options, sweep.options)
    edge_cases = tuple(operation.case(*sizes, **sweep.options) for sizes in operation.edge_shapes)
    edge_check = Check(
        sweep.location,
        operation_key(sweep.location),
        edge_cases,
        True,
        # A library picks other kernels for other shapes, so edge shapes would say nothing of it.
        tuple(candidate for candidate, _ in candidates if candidate.kind not in LIBRARY_KINDS),
        builds.of_source(on_device.source, defines).name
        if isinstance(on_device, DeviceReference)
        else None,
        setting,
        _as_given(experiment.kernels),
        _as_given(experiment.callables),
    )
    unrevised = (
        replace(
            edge_check,
            cases=(case,),
            edge=False,
            candidates=tuple(candidate for candidate, places in candidates if place in places),
        )
        for place, case in enumerate(sweep.cases)
    )
    checks = tuple(builds.revisions.current(check) for check in unrevised)
    edge_check = builds.revisions.current(edge_check)
    for case in (*edge_cases, *sweep.cases):
        try:
            operation.buffers(case)
            if not operation.work_depends_on_inputs(case):  # Making inputs would slow planning.
                operation.work(case)
        except ValueError as error:
            raise ConfigMistake(("operation",), f"at {case}: {error}") from None
    modes = tuple(sorted(set(experiment.modes)))
    method = (modes, experiment.l2_multiple, config.budget_s, experiment.search is not None)
    timed = () if setting.card.is_cpu else checks
    races = tuple(
        builds.revisions.current(Race(c, edge_check.key, *method, experiment.cache)) for c in timed
    )
    case_names = {c.key: names for c in checks if (names := sweep.names_of(c.cases[0]))}
    return ExperimentJobs(experiment.name, edge_check, checks, races, case_names)


def _narrowed(sweep: Sweep, variant: str | None) -> Sweep:
    if variant is None:
        return sweep
    if variant not in (names := [each.name for each, _ in sweep.spaces]):
        raise ConfigMistake(("only",), unknown("variant", variant, names))
    kept = [s for s in sweep.spaces if s[0].name == variant or s[0].kind != "own"]
    return replace(sweep, spaces=kept)


def _sweeps(config: Config, say: Callable[[str], None]) -> dict[int, list[Sweep]]:
    """The sweeps of each experiment, by its index in the config, narrowed to what `only` names."""
    only_experiment, only_variant = _narrowing(config)
    sweeps = {}
    for index, experiment in enumerate(config.experiments):
        if only_experiment in (None, experiment.name):
            with at("experiments", index):
                found = read_sweeps(experiment, say)
            sweeps[index] = [_narrowed(sweep, only_variant) for sweep in found]
    require_within_limits(sweeps)
    return sweeps


def _resolved(config: Config, sweeps: dict[int, list[Sweep]]) -> dict[str, Any]:
    """The config with its shapes written as maps, so that it no longer needs any CSV file."""
    resolved = config.model_dump(exclude_none=True)
    for index, experiment in enumerate(config.experiments):
        entry = resolved["experiments"][index]
        if index in sweeps:
            first = sweeps[index][0]
            presets = (e for e in entry["shapes"] if names_a_preset(e, first.operation.presets))
            shapes = (each for sweep in sweeps[index] for each in sweep.shapes)
            entry["shapes"] = [*({**each.axes, **each.options} for each in shapes), *presets]
        entry["kernels"] = _as_given(experiment.kernels)
        entry["callables"] = _as_given(experiment.callables)
    return resolved


def _roofs(setting: Setting, builds: Builds) -> Roofs:
    sources = ["roofs", "floor_vector"]
    if setting.card.capability >= 90:
        sources.append("floor_bulk")
    names = {source: builds.of_source(f"harness/{source}.cu").name for source in sources}
    return builds.revisions.current(Roofs(names, setting))


def _recorded_key(card: Card) -> str:
    """The key of the recordings that the plots show beside this run, or in place of it."""
    runs = (run for run in recorded_runs() if run.name != card.slug)
    tables = (table for run in runs for table in sorted(run.glob("*.parquet")))
    return key_of([hashlib.sha256(table.read_bytes()).hexdigest() for table in tables])


def plan_run(
    config: Config,
    card: Card,
    versions: dict[str, str],
    store: Store | None = None,
    say: Callable[[str], None] = lambda note: None,
) -> Run:
    """`store` has the results so far, which tell what each job depends on. `say` gets the notes
    for the user."""
    builds = Builds(card, versions, Revisions(store, say))
    tools = {"operands": builds.of_source("harness/operands.cu").name}
    if not card.is_cpu:
        tools["scrub"] = builds.of_source("harness/floor_vector.cu").name
        tools["activation"] = builds.of_source("harness/activation.cu").name
    measuring = code_key(*MEASURING_CODE)
    setting = Setting(card, config.seed, config.label, versions, measuring, tools, builds.executor)

    sweeps, experiments = _sweeps(config, say), []
    for index, its_sweeps in sweeps.items():
        with at("experiments", index):
            experiments += [_experiment_jobs(s, config, setting, builds) for s in its_sweeps]
    roofs = None if card.is_cpu else _roofs(setting, builds)
    return Run(
        _resolved(config, sweeps),
        setting,
        tuple(sorted(builds.found.values(), key=lambda build: build.name)),
        tuple(experiments),
        roofs,
        code_key(*OUTPUT_CODE),
        _recorded_key(card),
    )
