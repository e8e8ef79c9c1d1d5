"""What a guided search proposes, on a made-up space whose times are rough."""

import math
import random
import runpy

import pytest

from ridgepoint.files import project_root
from ridgepoint.plan.proposals import Proposals
from ridgepoint.plan.space import Product, canonical, choose_points
from ridgepoint.plan.surrogate import most_promising_first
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


def test_a_round_starts_with_neighbours_of_the_fastest_point():
    fastest = {"a": 64, "b": 128, "c": 1, "d": 1, "e": "rows"}
    tried = [
        SearchTrial({"a": 16, "b": 16, "c": 5, "d": 4, "e": "spiral"}, 9.0),
        SearchTrial({"a": 32, "b": 16, "c": 4, "d": 4, "e": "columns"}, None),
        SearchTrial(fastest, 2.0),
    ]
    points = Proposals(SPACE, CASE, "0", 192).after(tried)
    assert len(set(map(canonical, points)) - {canonical(trial.params) for trial in tried}) == 12
    assert [len(point.items() - fastest.items()) for point in points[:3]] == [1, 1, 1]


def test_the_model_learns_that_only_a_product_matters():
    axes = {
        "a": [1, 2, 4, 8, 16, 32],
        "b": [1, 2, 4, 8, 16, 32],
        "c": [0, 1, 2],
        "d": [False, True],
    }
    every = list(Product(axes).points())
    tried, others = ([p for p in every if (p["a"] in (1, 4, 32)) == kept] for kept in (True, False))
    trials = [SearchTrial(point, 1 + (point["a"] * point["b"] != 32)) for point in tried]
    first = most_promising_first(axes, trials, others)[:18]
    assert {point["a"] * point["b"] for point in first} == {32}


@pytest.mark.parametrize("times", [[3.0], [3.0, 3.0], [None, 3.0], [None, 3.0] * 150])
def test_any_trials_lead_to_new_points(times):
    space = [Product({"a": list(range(-5, 400)), "b": ["only"]})]
    tried = [SearchTrial({"a": a, "b": "only"}, time) for a, time in enumerate(times)]
    points = Proposals(space, CASE, "0", len(times) + 4).after(tried)
    assert len({point["a"] for point in points} - set(range(len(times)))) == 4


@pytest.mark.slow
def test_it_beats_a_random_search_on_the_recorded_spaces(monkeypatch):
    monkeypatch.chdir(project_root())
    replay = runpy.run_path("examples/search/replay.py")
    for space in replay["spaces"]().values():
        size, gaps = replay["gaps"](*space, seeds=10)
        guided, at_random = (sum(gap <= 1.02 for gap in gaps[name]) for name in gaps)
        assert size >= 500 and guided >= 7 and guided > at_random
