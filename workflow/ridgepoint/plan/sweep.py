"""What an experiment sweeps: its shapes and its variants' spaces, checked but not yet expanded."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

from ridgepoint.catalog.floors import variants_at
from ridgepoint.catalog.loading import find_operation, load_operation, with_declared
from ridgepoint.config.limits import MOST_CANDIDATES, MOST_SHAPES
from ridgepoint.config.models import Experiment, Guided
from ridgepoint.config.presets import expand, names_a_preset
from ridgepoint.config.shape_form import ShapeForm, Shapes
from ridgepoint.config.shapes import read_shapes
from ridgepoint.plan.space import Point, Product, canonical, choose_points, products_of, with_places
from ridgepoint.spec.case import Case, Params, Value
from ridgepoint.spec.mistakes import ConfigMistake, at, unknown
from ridgepoint.spec.operation import Operation
from ridgepoint.spec.parameters import FLAGS, checked_value
from ridgepoint.spec.presets import NamedCase
from ridgepoint.spec.variant import LIBRARY_KINDS, Variant


@dataclass(frozen=True)
class SweptCandidate:
    """A variant with its parameters. `places` are the indices of the sweep's cases at which it
    races."""

    variant: Variant
    params: Point
    places: set[int]


@dataclass(frozen=True)
class Sweep:
    """`location` is the name by which jobs know the operation. `named_cases` come from a preset,
    and `shapes` from all other entries."""

    experiment: Experiment
    location: str
    operation: Operation
    options: dict[str, Value]
    shapes: list[Shapes]
    spaces: list[tuple[Variant, list[Product]]]
    named_cases: list[NamedCase] = field(default_factory=list)
    varying: str = ""  # Its values of the options in which the experiment's shapes differ.
    # What a guided search has made of it: some variants' points at each case, or a single case.
    chosen: Mapping[str, list[list[Point]]] = field(default_factory=dict)
    only_case: Case | None = None

    def _search(self, variant: Variant) -> int | None:
        """The limit on a variant's candidates. Floors and peers have none, which would weaken
        them."""
        search = self.experiment.search if variant.kind == "own" else None
        return search.trials if isinstance(search, Guided) else search

    @cached_property
    def _shape_products(self) -> list[Product]:
        dimensions = self.operation.dimensions
        preset_shapes = (
            {d: [n] for d, n in zip(dimensions, p.sizes, strict=True)} for p in self.named_cases
        )
        all_axes = (*(shapes.axes for shapes in self.shapes), *preset_shapes)
        return [Product(cast("dict[str, list[Value]]", axes)) for axes in all_axes]

    def names_of(self, case: Case) -> dict[str, int]:
        """The names that the preset gives to this case, each with its number of calls in a
        layer. A case that is no part of a layer is named by its options, where they vary."""
        names = {p.name: p.calls for p in self.named_cases if p.sizes == tuple(case.shape.values())}
        return names or ({self.varying: 0} if self.varying else {})

    @property
    def shape_count(self) -> int:
        return sum(product.size for product in self._shape_products)

    @property
    def candidate_count(self) -> int:
        sizes = ((sum(p.size for p in space), self._search(v)) for v, space in self.spaces)
        return self.shape_count * sum(min(size, search or size) for size, search in sizes)

    @cached_property
    def cases(self) -> list[Case]:
        if self.only_case:
            return [self.only_case]
        shapes: list[Any] = [shape for p in self._shape_products for shape in p.points()]
        return [Case(shape, self.options) for shape in {canonical(s): s for s in shapes}.values()]

    def candidates(self, seed: int) -> list[SweptCandidate]:
        """The candidates in sorted order, so that the order of a config's entries changes no
        key."""
        found = []
        for variant, space in self.spaces:
            if variant.name in self.chosen:
                chosen = with_places(self.chosen[variant.name])
            else:
                limit = self._search(variant)
                chosen = choose_points(space, self.cases, limit, f"{seed}/{variant.name}")
            if not chosen:
                text, place = next(c for product in space for c in product.conditions)
                raise ConfigMistake(place, f"no candidate of {variant.name} meets {text}")
            found += [SweptCandidate(variant, *pair) for pair in chosen]
        return sorted(found, key=lambda each: (each.variant.name, canonical(each.params)))


def _options(experiment: Experiment, operation: Operation) -> dict[str, Value]:
    options = {name: option.default for name, option in operation.options.items()}
    for name, value in experiment.options.items():
        with at("options", name):
            if name not in options:
                raise ValueError(unknown("option", name, options))
            options[name] = checked_value(value, operation.options[name])
    return options


def _chosen(experiment: Experiment, operation: Operation, case: Case) -> list[Variant]:
    """The variants that take part. Floors, and whatever the experiment declares, always do."""
    variants = variants_at(operation, case)
    peers = [name for name, variant in variants.items() if variant.kind in LIBRARY_KINDS]
    kernels = [name for name in variants if name not in peers]
    for key, what, known in (("variants", "variant", kernels), ("peers", "peer", peers)):
        for name in getattr(experiment, key) or ():
            if name not in known:
                raise ConfigMistake((key, name), unknown(what, name, known))

    parameters = {FLAGS, *(name for variant in variants.values() for name in variant.parameters)}
    for name in experiment.compare:
        if name not in parameters:
            raise ConfigMistake(("compare",), unknown("parameter", name, sorted(parameters)))

    usual_peers = (name for name in peers if not variants[name].on_request)
    chosen = {
        *(kernels if experiment.variants is None else experiment.variants),
        *(usual_peers if experiment.peers is None else experiment.peers),
        *experiment.kernels,
        *experiment.callables,
    }
    return [v for name, v in variants.items() if name in chosen or v.kind == "floor"]


def _shapes(
    experiment: Experiment, operation: Operation, options: Params, say: Callable[[str], None]
) -> tuple[list[Shapes], list[NamedCase]]:
    chosen = {name: options[name] for name in experiment.options}
    form = ShapeForm(operation.dimensions, operation.default_sizes, operation.options, chosen)
    if form.needed and "shapes" not in experiment.model_fields_set:
        raise ConfigMistake(("shapes",), "is missing")
    shapes: list[Shapes] = []
    named_cases: list[NamedCase] = []
    for index, entry in enumerate(experiment.shapes):
        with at("shapes", index):
            if not names_a_preset(entry, operation.presets):
                shapes += read_shapes(entry, form, say)
            elif named_cases:
                raise ValueError("an experiment takes one preset; give this one its own")
            else:
                named_cases = expand(entry, operation.presets)
    return shapes, named_cases


def read_sweeps(experiment: Experiment, say: Callable[[str], None]) -> list[Sweep]:
    """One sweep for each set of options; a preset or the shapes can bring several.

    The path of a ConfigMistake is relative to the experiment.
    """
    with at("operation"):
        location = find_operation(experiment.operation)
    operation = load_operation(location)
    options = _options(experiment, operation)
    case = operation.case(*operation.edge_shapes[0], **options)
    operation = with_declared(operation, experiment.kernels, experiment.callables, case)
    shapes, named_cases = _shapes(experiment, operation, options, say)
    given = (experiment.variants or {}) | (experiment.peers or {})
    names, spaces = [*case.shape, *options], []
    for variant in _chosen(experiment, operation, case):
        keys = ("variants", "kernels", "callables", "peers")
        key = next((k for k in keys if variant.name in (getattr(experiment, k) or ())), keys[0])
        space = products_of(variant, given.get(variant.name, [None]), names, (key, variant.name))
        spaces.append((variant, space))

    shape_options = [options | each.options for each in shapes]
    varying = [name for name in options if len({each[name] for each in shape_options}) > 1]
    sweeps: dict[str, Sweep] = {}

    def sweep_for(case_options: dict[str, Value]) -> Sweep:
        label = " ".join(f"{name} {case_options[name]}" for name in varying)
        new = Sweep(experiment, location, operation, case_options, [], spaces, [], label)
        return sweeps.setdefault(canonical(case_options), new)

    for each, case_options in zip(shapes, shape_options, strict=True):
        sweep_for(case_options).shapes.append(each)
    for named in named_cases:
        sweep_for(options | dict(named.options)).named_cases.append(named)
    return list(sweeps.values())


def require_within_limits(sweeps: Mapping[int, list[Sweep]]) -> None:
    """Refuses a run that is too large. `sweeps` is keyed by the experiment's index in the
    config."""
    for what, counts, limit, advice in (
        (
            "shapes",
            {i: sum(s.shape_count for s in group) for i, group in sweeps.items()},
            MOST_SHAPES,
            "Split the run",
        ),
        (
            "candidates over all shapes",
            {i: sum(s.candidate_count for s in group) for i, group in sweeps.items()},
            MOST_CANDIDATES,
            "Sweep fewer values, or sample them with `search`",
        ),
    ):
        if (total := sum(counts.values())) > limit:
            message = f"the run has {total:,} {what}, and the limit is {limit:,}. {advice}."
            raise ConfigMistake(("experiments", max(counts, key=counts.__getitem__)), message)


def series_of(variant: Variant, params: Mapping[str, Value], compare: Iterable[str]) -> str:
    """The name of a candidate's series: the candidates that are ranked and drawn as one."""
    opted_in = (n for n in variant.opt_ins if params[n] != variant.parameters[n].default)
    names = [*variant.series, *opted_in, *(name for name in sorted(compare) if name in params)]
    traits = ", ".join(f"{name} {str(params[name]) or 'none'}" for name in dict.fromkeys(names))
    if variant.kind == "floor":
        return "floor"
    return f"{variant.name} ({traits})" if traits else variant.name
