"""Turns one sweep into its checks and races."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ridgepoint.catalog.dry_run import dry_run
from ridgepoint.config.models import Config
from ridgepoint.errors import OperationMistake, Unsupported
from ridgepoint.files import shown_path
from ridgepoint.plan.builds import Builds
from ridgepoint.plan.edges import edges_for
from ridgepoint.plan.sweep import Sweep, SweptCandidate, series_of
from ridgepoint.spec.case import Case, Params
from ridgepoint.spec.expression import evaluate
from ridgepoint.spec.fields import Model
from ridgepoint.spec.mistakes import ConfigMistake
from ridgepoint.spec.operation import Operation, Work
from ridgepoint.spec.parameters import macros
from ridgepoint.spec.reference import DeviceReference
from ridgepoint.spec.sequence import compiled_parts
from ridgepoint.spec.variant import LIBRARY_KINDS, Variant
from ridgepoint.store.jobs import Candidate, Check, ExperimentJobs, Race, Setting, UsefulWork
from ridgepoint.store.keys import operation_key


def as_given(declarations: Mapping[str, Model]) -> dict[str, Any]:
    return {name: each.model_dump(exclude_unset=True) for name, each in declarations.items()}


def _kind(operation: Operation, variant: Variant, case: Case, params: Params) -> str:
    defines = macros(operation.options, case.options) | macros(variant.parameters, params)
    return f"{variant.source} {variant.name} {defines}"


def _by_place(
    sweep: Sweep, swept: SweptCandidate, builds: Builds, instances: Mapping[str, set[str]]
) -> dict[int, Candidate]:
    """The candidate at each of its cases. It differs only in the sizes that it is compiled for."""
    variant, params, card = swept.variant, swept.params, builds.card
    compiled = variant.compiled_dimensions(sweep.operation.dimensions)
    series = series_of(variant, params, sweep.experiment.compare)

    def at_case(case: Case) -> Candidate:
        fixed = {name: case.shape[name] for name in compiled}
        skipped = variant.objection(card, sweep.options, params)
        values = {**case.shape, **case.options, **params, "multiprocessors": card.multiprocessors}
        if fixed and variant.requires and not evaluate(variant.requires, values):
            skipped = skipped or f"needs {variant.requires}"
        parts = {} if skipped else compiled_parts(sweep.operation, variant, case, params)
        names = {
            name: builds.for_variant(*part, instances[_kind(*part)]).name
            for name, part in parts.items()
        }
        return Candidate(
            variant.name,
            variant.kind,
            params,
            series,
            next(reversed(names.values()), None),
            skipped,
            version=variant.versions,
            fixed=fixed,
            in_python=variant.in_python,
            declared=variant.declared,
            parts={part: name for part, name in names.items() if part},
        )

    if compiled:
        return {place: at_case(sweep.cases[place]) for place in sorted(swept.places)}
    return dict.fromkeys(swept.places, at_case(sweep.cases[0]))


def _require_sound(sweep: Sweep, checks: Iterable[Check], builds: Builds) -> None:
    """Tries the operation at each case that has no result yet."""
    store = builds.revisions.store
    for check in checks:
        operation = sweep.operation.with_edges(check.cases) if check.edge else sweep.operation
        for case in check.cases:
            try:
                operation.buffers(case)
                if not operation.work_depends_on_inputs(case):  # Making inputs would slow planning.
                    operation.work(case)
            except Unsupported as reason:  # The check skips such an edge shape.
                if not check.edge:
                    raise ConfigMistake(("operation",), f"at {case}: {reason}") from None
            except ValueError as error:
                if check.edge:
                    where = f"{shown_path(operation.file)}: at the edge shape {case}"
                    raise OperationMistake(f"{where}: {error}. Set `edge_shapes`.") from None
                raise ConfigMistake(("operation",), f"at {case}: {error}") from None
            is_done = store and store.result(check).exists()
            if operation.is_users and check.candidates and not is_done:
                dry_run(operation, case)


def useful_work(operation: Operation, case: Case, seed: int) -> UsefulWork:
    try:
        work = operation.work(case, seed)
    except OperationMistake:  # The case's rows will report it.
        work = Work(operation.buffers(case), 0)
    streamed = sum(buffer.nbytes for buffer in work.buffers if buffer.is_streamed)
    tokens, roof = operation.token_count(case), operation.roof_name(case)
    return UsefulWork(work.nbytes, streamed, work.flops, tokens, roof)


def experiment_jobs(
    sweep: Sweep, config: Config, setting: Setting, builds: Builds
) -> ExperimentJobs:
    experiment, operation = sweep.experiment, sweep.operation
    swept = sweep.candidates(config.seed)
    # One build serves all candidates of a variant that have the same macros.
    instances = defaultdict[str, set[str]](set)
    for each in swept:
        parts = compiled_parts(operation, each.variant, sweep.cases[0], each.params)
        for part_operation, variant, case, params in parts.values():
            instances[_kind(part_operation, variant, case, params)].update(
                variant.instances(params)
            )
    by_place = [_by_place(sweep, each, builds, instances) for each in swept]
    distinct = {c.key: c for placed in by_place for c in placed.values()}.values()
    # A library picks other kernels for other shapes, so edge shapes would say nothing of it.
    at_edges = [c for c in distinct if c.kind not in LIBRARY_KINDS and not (c.fixed and c.skipped)]
    variants = {variant.name: variant for variant, _ in sweep.spaces}
    if operation.has_edges:
        at_edges = [replace(c, fixed={**variants[c.variant].assumes, **c.fixed}) for c in at_edges]
    edges = edges_for(sweep, at_edges, variants, setting.card)
    on_device, defines = operation.device_reference, macros(operation.options, sweep.options)
    edge_check = Check(
        sweep.location,
        operation_key(sweep.location),
        tuple(edges.cases or sweep.cases[:1]),
        True,
        tuple(at_edges if edges.cases else ()),
        builds.for_source(on_device.source, defines).name
        if isinstance(on_device, DeviceReference)
        else None,
        setting,
        as_given(experiment.kernels),
        as_given(experiment.callables),
        edges.found_for,
    )
    unrevised = (
        replace(
            edge_check,
            cases=(case,),
            edge=False,
            found_for={},
            candidates=tuple(placed[place] for placed in by_place if place in placed),
        )
        for place, case in enumerate(sweep.cases)
    )
    checks = tuple(builds.revisions.current(check) for check in unrevised)
    edge_check = builds.revisions.current(edge_check)
    _require_sound(sweep, (edge_check, *checks), builds)
    modes = tuple(sorted(set(experiment.modes)))
    budget_s = experiment.budget_s or config.budget_s
    drops_losers = isinstance(experiment.search, int) or sweep.only_case is not None
    method = (modes, experiment.l2_multiple, budget_s, drops_losers)
    timed = () if setting.card.is_cpu else checks
    raced = (
        Race(c, edge_check.key, *method, experiment.cache, experiment.breakdown) for c in timed
    )
    races = tuple(map(builds.revisions.current, raced))
    case_names = {c.key: names for c in checks if (names := sweep.names_of(c.cases[0]))}
    entered = (variants[candidate.variant] for candidate in distinct)
    packages = dict.fromkeys(variant.package for variant in entered)
    return ExperimentJobs(
        experiment.name,
        edge_check,
        checks,
        races,
        case_names,
        operation.baseline,
        work={
            check.key: useful_work(operation, check.cases[0], setting.seed)
            for check in timed
            if not operation.work_depends_on_inputs(check.cases[0])
        },
        requires={name: each.requires for name, each in variants.items() if each.declared},
        packages={each.name: each.version for each in packages if each and each.version},
    )
