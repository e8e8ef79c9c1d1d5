"""What a guided search proposes, on a made-up space whose times are rough."""

import math
import random

from ridgepoint.plan.proposals import Proposals
from ridgepoint.plan.space import Product, canonical, choose_points
from ridgepoint.spec.case import Case
from ridgepoint.store.jobs import SearchTrial

CASE = Case({}, {})
AXES = {"a": [16, 32, 64, 128], "b": [16, 32, 64, 128], "c": [1, 2, 3, 4, 5], "d": [1, 2, 4]}
SPACE = [Product(AXES | {"e": ["rows", "columns", "spiral"]}, (("a * b <= 8192", ()),))]


def time_of(point):
    smooth = (
        abs(math.log2(point["a"] * point["b"]) - 12) + abs(point["c"] - 4) / 2 + 1 / point["d"]
    ) + (point["e"] != "spiral") / 2
    return (8 + smooth) * random.Random(canonical(point)).uniform(0.96, 1.04)


def searched(seed, trials):
    proposals, tried = Proposals(SPACE, CASE, seed, trials), []
    while points := proposals.after(tried):
        tried += [SearchTrial(point, time_of(point)) for point in points]
    return [trial.params for trial in tried]


def test_a_tenth_of_the_points_comes_within_two_per_cent_more_often_than_at_random():
    every = [point for point, _ in choose_points(SPACE, [CASE])]
    near, trials = 1.02 * min(map(time_of, every)), len(every) // 10
    guided = at_random = 0
    for seed in "01234":
        guided += min(map(time_of, searched(seed, trials))) <= near
        at_random += min(time_of(p) for p, _ in choose_points(SPACE, [CASE], trials, seed)) <= near
    assert guided >= 4 > at_random


def test_half_of_a_round_are_the_nearest_neighbours_of_the_fastest_point():
    fastest = {"a": 64, "b": 128, "c": 1, "d": 1, "e": "rows"}
    tried = [
        SearchTrial({"a": 16, "b": 16, "c": 5, "d": 4, "e": "spiral"}, 9.0),
        SearchTrial({"a": 32, "b": 16, "c": 4, "d": 4, "e": "columns"}, None),
        SearchTrial(fastest, 2.0),
    ]
    points = Proposals(SPACE, CASE, "0", 192).after(tried)
    changes = [{"a": 32}, {"b": 64}, {"c": 2}, {"d": 2}, {"e": "spiral"}, {"e": "columns"}]
    assert len(points) == 12
    assert sorted(map(canonical, points[:6])) == sorted(canonical(fastest | c) for c in changes)
