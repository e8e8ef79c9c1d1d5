"""Conditions, searches and the limits on a sweep's size."""

import json
import time

import pytest

from ridgepoint.api import Function, Kernel
from ridgepoint.errors import UserError
from ridgepoint.spec.expression import evaluate
from support.lab import experiment

HUGE = {name: list(range(1, 1001)) for name in ("stages", "splits", "blocks", "group_m")}


@pytest.fixture
def sweep(plan):
    def sweep(axes, shape=(16, 64, 128), seed=0, **keys):
        planned = experiment(shape, variants={"tma_wgmma": axes}, **keys)
        run = plan(json.dumps({"device": "cpu", "seed": seed, "experiments": [planned]}, indent=1))
        return [list(check.candidates) for check in run.experiments[0].checks]

    return sweep


def own(candidates, *names):
    return {tuple(c.params[name] for name in names) for c in candidates if c.kind == "own"}


@pytest.mark.parametrize(
    "conditions",
    [["a > 1", "b < 4 || b > 4"], "a > 1, b != 4", ["max(a", "1) > 1", ["b != 4"]]],
    ids=["a list", "commas", "split by YAML"],
)
def test_all_of_several_conditions_must_hold(conditions):
    kernel = Kernel(source="a.cu", where=conditions, requires=conditions)
    function = Function(function="a.py:f", where=conditions, requires=conditions)
    for text in (kernel.where, kernel.requires, function.where, function.requires):
        found = [evaluate(text, {"a": a, "b": b}) for a, b in ((2, 3), (1, 3), (2, 4))]
        assert found == [True, False, False]


def test_commas_in_a_sweeps_condition_mean_and(sweep):
    (found,) = sweep({"stages": [2, 3, 4], "where": "stages > 2, stages < 4"})
    assert own(found, "stages") == {(3,)}


def test_a_condition_leaves_candidates_out(sweep):
    axes = {"tile_n": [64, 128], "stages": [4, 8, 16], "where": "tile_n * stages <= 512"}
    assert own(*sweep(axes), "tile_n", "stages") == {(64, 4), (64, 8), (128, 4)}


def test_a_condition_on_a_dimension_holds_for_each_shape(sweep):
    axes = {"tile_m": [16, 32, 64], "where": ["tile_m <= M", "scaling == 'tensor' && true"]}
    found = [own(each, "tile_m") for each in sweep(axes, ([16, 40], 64, 128))]
    assert found == [{(16,)}, {(16,), (32,)}]


def test_a_condition_alone_narrows_the_default_sweep(sweep):
    (everything,), (packed,) = sweep(None), sweep({"where": "weights in ('packed',)"})
    assert own(packed, "weights") == {("packed",)}
    assert [c for c in everything if c.params.get("weights") != "row_major"] == packed


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("stage < 3", "unknown name 'stage'. Did you mean 'stages'"),
        ("stages <", "is not an expression"),
        ("stages > 99", "no candidate of tma_wgmma meets stages > 99"),
        ("tile_n * stages < 9", "'auto' is not a number"),
        ("1 / (stages - 2)", "division by zero"),
        ("9 ** 9 ** 9", "too large"),
        ("stages.real", "may hold only"),
        ("[1 for _ in (1, 2)]", "may hold only"),
        ("open('written', 'w')", "unknown function 'open'"),
    ],
)
def test_a_bad_condition_names_its_line(sweep, tmp_path, condition, message):
    with pytest.raises(UserError, match=rf"config\.yaml:16: .*where: .*{message}"):
        sweep({"stages": 2, "where": condition})
    assert not (tmp_path / "written").exists()


def test_expressions_know_the_arithmetic_of_launches():
    text = "ceil_div(n, 4), round_up(n, 4), n // 4, min(n, 2) << 3, 1 if !(n > 9) || n == 2 else 0"
    assert evaluate(text, {"n": 9}) == (3, 12, 2, 16, 1)


def test_a_search_samples_a_space_that_could_never_be_expanded(sweep):
    axes = HUGE | {"where": "stages <= 100"}
    (few,), (more,) = sweep(axes, search=5), sweep(axes, search=40)
    assert len(own(more, *HUGE)) == 40 and own(few, *HUGE) < own(more, *HUGE)
    assert max(own(more, "stages")) <= (100,)
    assert [c for c in few if c.kind != "own"] == [c for c in sweep(None)[0] if c.kind != "own"]
    backwards = {name: HUGE[name][::-1] for name in reversed(HUGE)} | {"where": axes["where"]}
    assert sweep(backwards, search=5) == [few] != sweep(axes, search=5, seed=1)


def test_a_search_finds_all_of_a_small_space(sweep):
    (found,) = sweep({"stages": list(range(1, 30)), "where": "stages % 10 == 0"}, search=3)
    assert own(found, "stages") == {(10,), (20,)}


def test_too_much_is_refused_before_it_is_expanded(sweep):
    with pytest.raises(UserError, match=r"has 1,000,000,000,0\d\d candidates.*limit is 100,000"):
        sweep(HUGE)
    with pytest.raises(UserError, match=r"has 1,000,000,000 shapes, and the limit is 2,000"):
        sweep(None, [HUGE["stages"]] * 3)


def test_ten_thousand_candidates_are_planned_in_seconds(sweep):
    start = time.process_time()
    (found,) = sweep({name: HUGE[name][:10] for name in HUGE} | {"where": "stages * splits > 0"})
    assert len(own(found, *HUGE)) == 10_000 and time.process_time() - start < 10
