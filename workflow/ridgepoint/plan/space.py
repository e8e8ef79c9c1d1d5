"""A variant's space of parameters. It can be counted and sampled without being expanded."""

import itertools
import json
import math
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ridgepoint.spec.case import Case, Value
from ridgepoint.spec.expression import as_condition, evaluate, names_in, require_known
from ridgepoint.spec.fields import as_list
from ridgepoint.spec.mistakes import Place, at, unknown
from ridgepoint.spec.parameters import FLAGS, WHERE, checked_flags, checked_value
from ridgepoint.spec.variant import Variant

MOST_DRAWS = 100_000  # The most points that a search draws to find those that meet the conditions.

Point = dict[str, Value]


def canonical(content: Any) -> str:
    return json.dumps(content, sort_keys=True)


@dataclass(frozen=True)
class Product:
    """All combinations of `axes` that meet `conditions`. Each condition comes with its place in
    the config, for error messages."""

    axes: dict[str, list[Value]]
    conditions: tuple[tuple[str, Place], ...] = ()

    @property
    def size(self) -> int:
        return math.prod(map(len, self.axes.values()))

    def points(self) -> Iterator[Point]:
        for values in itertools.product(*self.axes.values()):
            yield dict(zip(self.axes, values, strict=True))

    def point(self, index: int) -> Point:
        point = {}
        for name, values in self.axes.items():
            index, place = divmod(index, len(values))
            point[name] = values[place]
        return point

    def admitting(self, point: Point, cases: Sequence[Case]) -> set[int]:
        """The indices of the cases at which this point meets all conditions."""
        places = set(range(len(cases)))
        for text, place in self.conditions:
            with at(*place):
                if names_in(text) & cases[0].shape.keys():
                    values = cases[0].options | point
                    places = {i for i in places if evaluate(text, cases[i].shape | values)}
                elif places and not evaluate(text, cases[0].options | point):
                    return set()
        return places


def products_of(
    variant: Variant,
    sweep: Iterable[Mapping[str, Any] | None] = (None,),
    names: Iterable[str] = (),
    place: Place = (),
) -> list[Product]:
    """The products that a config's sweep stands for. An empty entry stands for the variant's
    default sweep. In any other, a parameter that is left out takes its default.

    Conditions may use `names` as well as the parameters.
    """
    defaults = {name: [parameter.default] for name, parameter in variant.parameters.items()}
    if variant.is_compiled:
        defaults[FLAGS] = [variant.flags]

    def checked(name: str, given: Any) -> list[Value]:
        if name not in defaults:
            raise ValueError(unknown(f"parameter of {variant.name}", name, [*defaults, WHERE]))
        values = (
            checked_flags(v) if name == FLAGS else checked_value(v, variant.parameters[name])
            for v in as_list(given)
        )
        return list(dict.fromkeys(values))

    products = []
    for index, entry in enumerate(sweep):
        entry = dict(entry or {})
        conditions = [(str(text), (*place, index, WHERE)) for text in as_list(entry.pop(WHERE, []))]
        if variant.condition:
            conditions.append((variant.condition, place))
        for text, here in conditions:
            with at(*here):
                require_known(text, [*defaults, *names])
        for given in (entry,) if entry else variant.sweep:
            axes = dict(defaults)
            for name in given:
                with at(*place, index, name):
                    axes[name] = checked(name, given[name])
            products.append(Product(axes, tuple((as_condition(c), p) for c, p in conditions)))
    return products


def parameter_sets(
    variant: Variant, sweep: Iterable[Mapping[str, Any] | None] = (None,)
) -> list[Point]:
    chosen = choose_points(products_of(variant, sweep), [Case({}, {})])
    return [point for point, _ in chosen]


def drawn(products: Sequence[Product], seed: str, most: int) -> Iterator[tuple[Product, Point]]:
    """Random points, in an order that depends on the seed and on the space, but not on how the
    space was written."""
    ordered = (
        replace(p, axes={name: sorted(p.axes[name], key=str) for name in sorted(p.axes)})
        for p in products
    )
    products = sorted(ordered, key=lambda product: canonical(product.axes))
    ends = list(itertools.accumulate(product.size for product in products))
    draw = random.Random(seed)
    if ends[-1] <= most:
        indices: Iterable[int] = draw.sample(range(ends[-1]), ends[-1])
    else:
        indices = (draw.randrange(ends[-1]) for _ in range(most))
    for index in indices:
        product, end = next(pair for pair in zip(products, ends, strict=True) if index < pair[1])
        yield product, product.point(end - 1 - index)


def choose_points(
    products: Sequence[Product], cases: Sequence[Case], search: int | None = None, seed: str = ""
) -> list[tuple[Point, set[int]]]:
    """The points to race, each with the indices of its cases. With `search`, at most that many
    are drawn at random."""
    if search is None or sum(product.size for product in products) <= search:
        pairs = ((product, point) for product in products for point in product.points())
        points: Iterable[tuple[Product, Point]] = pairs
    else:
        points = drawn(products, seed, MOST_DRAWS // len(cases))
    chosen: dict[str, tuple[Point, set[int]]] = {}
    for product, point in points:
        if places := product.admitting(point, cases):
            chosen.setdefault(canonical(point), (point, set()))[1].update(places)
        if len(chosen) == search:
            break
    return list(chosen.values())


def with_places(points_by_case: Sequence[Sequence[Point]]) -> list[tuple[Point, set[int]]]:
    """Each point once, with the indices of the cases that list it."""
    chosen: dict[str, tuple[Point, set[int]]] = {}
    for place, points in enumerate(points_by_case):
        for point in points:
            chosen.setdefault(canonical(point), (point, set()))[1].add(place)
    return list(chosen.values())
