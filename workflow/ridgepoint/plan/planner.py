"""Turns a validated config into the jobs of one run."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ridgepoint.config.models import Config
from ridgepoint.config.presets import names_a_preset
from ridgepoint.errors import OperationMistake
from ridgepoint.plan.builds import Builds
from ridgepoint.plan.experiment import as_given, experiment_jobs
from ridgepoint.plan.guided import Searcher
from ridgepoint.plan.sweep import (
    Sweep,
    read_sweeps,
    require_within_limits,
)
from ridgepoint.spec.card import Card
from ridgepoint.spec.mistakes import ConfigMistake, at, unknown
from ridgepoint.store.jobs import (
    Build,
    ExperimentJobs,
    Roofs,
    Run,
    Setting,
)
from ridgepoint.store.keys import code_key, key_of
from ridgepoint.store.layout import Store, recorded_runs
from ridgepoint.store.revisions import Revisions

MEASURING_CODE = ("spec/*.py", "catalog/*.py", "device/*.py", "measure/**/*.py", "measure/*.cpp")
OUTPUT_CODE = ("tables/*.py", "report/**/*")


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


def _narrowed(sweep: Sweep, variant: str | None) -> Sweep:
    if variant is None:
        return sweep
    if variant not in (names := [each.name for each, _ in sweep.spaces]):
        raise ConfigMistake(("only",), unknown("variant", variant, names))
    kept = [s for s in sweep.spaces if s[0].name == variant or s[0].kind != "own"]
    return replace(sweep, spaces=kept)


@contextmanager
def _left_out_if_wrong(name: str, mistakes: dict[str, str]) -> Iterator[None]:
    try:
        yield
    except OperationMistake as mistake:
        mistakes[name] = str(mistake)


def _sweeps(
    config: Config, say: Callable[[str], None], mistakes: dict[str, str]
) -> dict[int, list[Sweep]]:
    """The sweeps of each experiment, by its index in the config, narrowed to what `only` names."""
    only_experiment, only_variant = _narrowing(config)
    sweeps = {}
    for index, experiment in enumerate(config.experiments):
        if only_experiment in (None, experiment.name):
            with _left_out_if_wrong(experiment.name, mistakes):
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
        entry["kernels"] = as_given(experiment.kernels)
        entry["callables"] = as_given(experiment.callables)
    return resolved


def _roofs(setting: Setting, builds: Builds) -> Roofs:
    sources = ["roofs", "floor_vector"]
    if setting.card.capability >= 90:
        sources.append("floor_bulk")
    names = {source: builds.for_source(f"harness/{source}.cu").name for source in sources}
    return builds.revisions.current(Roofs(names, setting))


def _recorded_key(card: Card) -> str:
    """The key of the recordings that the plots show beside this run, or in place of it."""
    runs = (run for run in recorded_runs() if run.name != card.slug)
    tables = (table for run in runs for table in sorted(run.glob("*.parquet")))
    return key_of([hashlib.sha256(table.read_bytes()).hexdigest() for table in tables])


def _needed(
    builds: Builds, experiments: list[ExperimentJobs], roofs: Roofs | None
) -> tuple[Build, ...]:
    checks = (check for jobs in experiments for check in (jobs.edge_check, *jobs.checks))
    needed = {name for check in checks for name in check.builds}
    needed |= set(roofs.builds.values() if roofs else ())
    used = (build for build in builds.found.values() if build.name in needed)
    return tuple(sorted(used, key=lambda build: build.name))


def plan_run(
    config: Config,
    card: Card,
    versions: dict[str, str],
    store: Store | None = None,
    say: Callable[[str], None] = lambda note: None,
    try_out: Callable[[Run], None] | None = None,
) -> Run:
    """`store` has the results so far, which tell what each job depends on. `say` gets the notes
    for the user. `try_out` does the jobs of a round of a guided search."""
    builds = Builds(card, versions, Revisions(store, say))
    tools = {"operands": builds.for_source("harness/operands.cu").name}
    if not card.is_cpu:
        tools["scrub"] = builds.for_source("harness/floor_vector.cu").name
        tools["activation"] = builds.for_source("harness/activation.cu").name
    measuring = code_key(*MEASURING_CODE)
    setting = Setting(card, config.seed, config.label, versions, measuring, tools, builds.executor)

    def run_a_round(jobs: ExperimentJobs) -> None:
        assert try_out
        try_out(Run({}, setting, _needed(builds, [jobs], None), (jobs,), None, "", ""))

    mistakes: dict[str, str] = {}
    searcher, searches = Searcher(config, setting, builds, run_a_round if try_out else None), []
    sweeps, experiments = _sweeps(config, say, mistakes), []
    for index, experiment_sweeps in sweeps.items():
        with at("experiments", index), _left_out_if_wrong(config.experiments[index].name, mistakes):
            narrowed = [searcher.narrowed(sweep) for sweep in experiment_sweeps]
            experiments += [experiment_jobs(s, config, setting, builds) for s, _ in narrowed]
            searches += [search for _, sweep_searches in narrowed for search in sweep_searches]
    if not experiments:
        raise OperationMistake("\n".join(dict.fromkeys(mistakes.values())))
    for name, mistake in mistakes.items():
        say(f"{name} is left out: {mistake}")
    roofs = None if card.is_cpu else _roofs(setting, builds)
    return Run(
        _resolved(config, sweeps),
        setting,
        _needed(builds, experiments, roofs),
        tuple(experiments),
        roofs,
        code_key(*OUTPUT_CODE),
        _recorded_key(card),
        mistakes,
        tuple(searches),
    )
