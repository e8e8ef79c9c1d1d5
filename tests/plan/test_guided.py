"""The guided search, with a formula in place of the card."""

import math

import pytest

from ridgepoint.config.layers import Layer
from ridgepoint.config.models import validate
from ridgepoint.errors import UserError
from ridgepoint.files import write_json
from ridgepoint.plan.planner import plan_run
from ridgepoint.spec.card import Card
from ridgepoint.store.layout import Store
from ridgepoint.store.reads import state_of
from support.scale import KERNEL, LAUNCH, scale

CARD = Card("A card", "sm_90a", 132, 50 << 20, 227 << 10, "")
MINE = LAUNCH | {
    "macros": {"A": [1, 2, 4, 8, 16, 32], "B": list(range(8)), "C": ["p", "q"]},
    "where": "A * B != 8",
}


def time_of(params):
    return 10 + abs(math.log2(params["A"]) - 3) + abs(params["B"] - 5) + (params["C"] == "p")


class Killed(Exception):
    pass


@pytest.fixture
def search(write, tmp_path):
    """Returns the run, and the points of each round that had to be timed."""
    write("mine.cu", KERNEL)

    def search(folder="results", killed_after=None, seed=0, runs=True, **keys):
        store, rounds = Store(tmp_path / folder), []

        def try_out(run):
            if len(rounds) == killed_after:
                raise Killed
            (race,) = run.races.values()
            rounds.append(points := [candidate.params for candidate in race.check.candidates])
            assert sum("mine" in build.source for build in run.builds) == len(points)
            rows = [{"params": p, "status": "ok", "time_us": time_of(p)} for p in points]
            rows = [
                row | {"status": "wrong", "time_us": 1} if row["params"]["B"] == 7 else row
                for row in rows
            ]
            reads = {"./mine.cu": state_of("./mine.cu")}
            write_json(
                store.result(race), {"rows": rows, "reads": reads, "files": {}, "commit": ""}
            )

        guided = {"strategy": "guided", "trials": 24}
        planned = scale(write, kernels={"mine": MINE}, search=guided) | keys
        config = validate([Layer("", {"experiments": [planned], "seed": seed})])
        return plan_run(
            config, CARD, {"nvcc": ""}, store, try_out=try_out if runs else None
        ), rounds

    return search


def finalists(run):
    return [
        [c.params for c in race.check.candidates if c.kind == "own"] for race in run.races.values()
    ]


def test_the_fastest_right_trials_of_each_shape_go_into_an_ordinary_race(search):
    run, rounds = search(shapes=["4x10", "8x10"])
    assert sum(map(len, rounds)) == 2 * 24
    for found, chosen, race in zip(run.searches, finalists(run), run.races.values(), strict=True):
        tried = [trial.params for trial in found.trials]
        assert len({str(p) for p in tried}) == 24 and all(p["A"] * p["B"] != 8 for p in tried)
        best = sorted(time_of(p) for p in tried if p["B"] != 7)[:5]
        assert sorted(map(time_of, chosen)) == best and not race.drops_losers
        assert "floor" in {candidate.kind for candidate in race.check.candidates}


def test_it_is_seeded_and_goes_on_after_a_kill_as_it_would_have(search):
    run, rounds = search("whole")
    with pytest.raises(Killed):
        search(killed_after=2)
    resumed, rest = search()
    assert rest == rounds[2:] and resumed.searches == run.searches
    assert search() == (resumed, [])
    assert search("other", seed=1)[1] != rounds


def test_after_an_edit_it_starts_again_from_the_last_winner(search, write):
    winner = min(finalists(search()[0])[0], key=time_of)
    write("mine.cu", f"{KERNEL}\n// edited")
    run, rounds = search()
    assert sum(map(len, rounds)) == 24 and time_of(run.searches[0].trials[0].params) == time_of(
        winner
    )


def test_a_dry_run_times_nothing_and_plans_the_next_round(search):
    run, _ = search(runs=False)
    assert not run.searches and finalists(run) == search()[1][:1]


@pytest.mark.parametrize(
    ("given", "said"),
    [("{strategy: guided}", "trials"), ("{strategy: best, trials: 9}", "guided"), ("0", "search")],
)
def test_a_mistake_in_search_is_named(plan, given, said):
    with pytest.raises(UserError, match=said):
        plan(f"experiments: {{name: a, operation: gemm_fp8, shapes: 1x16x16, search: {given}}}")
