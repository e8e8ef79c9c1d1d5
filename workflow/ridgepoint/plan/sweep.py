"""What an experiment sweeps: its shapes and its variants' spaces, checked but not yet expanded."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

from ridgepoint.plan.catalog import find_operation, load_operation, with_declared
from ridgepoint.plan.config import Experiment
from ridgepoint.plan.floor import all_variants
from ridgepoint.plan.mistakes import ConfigMistake, at, unknown
from ridgepoint.plan.operation import LIBRARY_KINDS, Case, Operation, Problem, Value, Variant
from ridgepoint.plan.parameters import FLAGS, checked_value
from ridgepoint.plan.presets import expand, names_a_preset
from ridgepoint.plan.shapes import Axes, read_shape
from ridgepoint.plan.space import Point, Product, canonical, choose, products_of

MOST_SHAPES, MOST_CANDIDATES = 2_000, 100_000  # Of a run. A candidate counts once for each shape.


@dataclass(frozen=True)
class Entered:
    """`places` are those of its cases, among the sweep's."""

    variant: Variant
    params: Point
    places: set[int]


@dataclass(frozen=True)
class Sweep:
    """`location` is the operation's name in jobs. `problems` are a preset's, beside `shapes`."""

    experiment: Experiment
    location: str
    operation: Operation
    options: dict[str, Value]
    shapes: list[Axes]
    spaces: list[tuple[Variant, list[Product]]]
    problems: list[Problem] = field(default_factory=list)

    def _search(self, variant: Variant) -> int | None:
        """Floors and libraries always race in full, or the search would weaken them."""
        return self.experiment.search if variant.kind == "own" else None

    @cached_property
    def _shape_products(self) -> list[Product]:
        dimensions = self.operation.dimensions
        named = ({d: [n] for d, n in zip(dimensions, p.sizes, strict=True)} for p in self.problems)
        return [Product(cast("dict[str, list[Value]]", axes)) for axes in (*self.shapes, *named)]

    def names_of(self, case: Case) -> dict[str, int]:
        """The preset's problems that come to this case, each with its calls in a layer."""
        return {p.name: p.calls for p in self.problems if p.sizes == tuple(case.shape.values())}

    @property
    def shape_count(self) -> int:
        return sum(product.size for product in self._shape_products)

    @property
    def candidate_count(self) -> int:
        sizes = ((sum(p.size for p in space), self._search(v)) for v, space in self.spaces)
        return self.shape_count * sum(min(size, search or size) for size, search in sizes)

    @cached_property
    def cases(self) -> list[Case]:
        shapes: list[Any] = [shape for p in self._shape_products for shape in p.points()]
        return [Case(shape, self.options) for shape in {canonical(s): s for s in shapes}.values()]

    def entered(self, seed: int) -> list[Entered]:
        """Sorted, so that the order of a config's entries changes no key."""
        found = []
        for variant, space in self.spaces:
            chosen = choose(space, self.cases, self._search(variant), f"{seed}/{variant.name}")
            if not chosen:
                text, place = next(c for product in space for c in product.conditions)
                raise ConfigMistake(place, f"no candidate of {variant.name} meets {text}")
            found += [Entered(variant, *pair) for pair in chosen]
        return sorted(found, key=lambda each: (each.variant.name, canonical(each.params)))


def _options(experiment: Experiment, operation: Operation) -> dict[str, Value]:
    options = {name: option.default for name, option in operation.options.items()}
    for name, value in experiment.options.items():
        with at("options", name):
            if name not in options:
                raise ValueError(unknown("option", name, options))
            options[name] = checked_value(value, operation.options[name])
    return options


def _chosen(experiment: Experiment, operation: Operation) -> list[Variant]:
    """Floors, and what the experiment itself declares, always take part."""
    variants = all_variants(operation)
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
        *(experiment.variants or kernels),
        *(usual_peers if experiment.peers is None else experiment.peers),
        *(*experiment.kernels, *experiment.callables),
    }
    return [v for name, v in variants.items() if name in chosen or v.kind == "floor"]


def _shapes(experiment: Experiment, operation: Operation) -> tuple[list[Axes], list[Problem]]:
    shapes: list[Axes] = []
    problems: list[Problem] = []
    for index, entry in enumerate(experiment.shapes):
        with at("shapes", index):
            if not names_a_preset(entry, operation.presets):
                shapes += read_shape(entry, operation.dimensions, operation.default_sizes)
            elif problems:
                raise ValueError("an experiment takes one preset; give this one its own")
            else:
                problems = expand(entry, operation.presets)
    return shapes, problems


def read_sweeps(experiment: Experiment) -> list[Sweep]:
    """One for each set of options, of which a preset can bring several.

    The places of its mistakes start within the experiment.
    """
    with at("operation"):
        location = find_operation(experiment.operation)
    operation = load_operation(location)
    options = _options(experiment, operation)
    case = operation.case(*operation.edge_shapes[0], **options)
    operation = with_declared(operation, experiment.kernels, experiment.callables, case)
    shapes, problems = _shapes(experiment, operation)
    given = (experiment.variants or {}) | (experiment.peers or {})
    names, spaces = [*case.shape, *options], []
    for variant in _chosen(experiment, operation):
        keys = ("variants", "kernels", "callables", "peers")
        key = next((k for k in keys if variant.name in (getattr(experiment, k) or ())), keys[0])
        space = products_of(variant, given.get(variant.name, [None]), names, (key, variant.name))
        spaces.append((variant, space))

    sweeps = [Sweep(experiment, location, operation, options, shapes, spaces)] * bool(shapes)
    for problem in problems:
        its_options = options | dict(problem.options)
        if not any(sweep.options == its_options for sweep in sweeps):
            sweeps.append(Sweep(experiment, location, operation, its_options, [], spaces))
        next(sweep for sweep in sweeps if sweep.options == its_options).problems.append(problem)
    return sweeps


def require_within_limits(sweeps: Mapping[int, list[Sweep]]) -> None:
    """The keys are places in `experiments`."""
    for what, counts, limit, advice in (
        (
            "shapes",
            {i: sum(s.shape_count for s in its) for i, its in sweeps.items()},
            MOST_SHAPES,
            "Split the run",
        ),
        (
            "candidates over all shapes",
            {i: sum(s.candidate_count for s in its) for i, its in sweeps.items()},
            MOST_CANDIDATES,
            "Sweep fewer values, or sample them with `search`",
        ),
    ):
        if (total := sum(counts.values())) > limit:
            message = f"the run has {total:,} {what}, and the limit is {limit:,}. {advice}."
            raise ConfigMistake(("experiments", max(counts, key=counts.__getitem__)), message)


def series_of(variant: Variant, params: Mapping[str, Value], compare: Iterable[str]) -> str:
    """What is ranked and drawn as one."""
    names = [*variant.series, *(name for name in sorted(compare) if name in params)]
    traits = ", ".join(f"{name} {str(params[name]) or 'none'}" for name in dict.fromkeys(names))
    if variant.kind == "floor":
        return "floor"
    return f"{variant.name} ({traits})" if traits else variant.name
