from dataclasses import astuple

import pandas as pd
import pytest

from ridgepoint.tables.rank import standings
from ridgepoint.tables.ratios import FINAL_TIMES


def row(series, time_us, kind="own", spread=0.01, **columns):
    return {
        **{"experiment": "e", "race": "r", "mode": "serial", "status": "ok", "finalist": True},
        **{"series": series, "kind": kind, "prepared": False, "time_us": time_us},
        **{"time_low_us": time_us - spread, "time_high_us": time_us + spread},
    } | columns


def rank(*rows):
    return list(standings(pd.DataFrame(rows)))


def test_like_for_like_comes_first_and_ratios_stay_within_a_race_and_mode():
    found = rank(
        row("ours", 8, mode="chained"),
        row("peer", 16, "peer", mode="chained"),
        row("packed", 9, prepared=True),
        row("ours", 10),
        row("peer", 12, "peer"),
        row("other peer", 11, "peer"),
        row("floor", 5, "floor"),
        row("peer", 1, "peer", race="another"),
    )
    assert [s.speedup for s in found] == [1.1, None, pytest.approx(11 / 9), 2]
    assert found[0].floor["time_us"] == 5


def test_where_every_peer_prepares_its_weights_that_is_like_for_like():
    packed, peer = row("packed", 5, prepared=True), row("peer", 10, "peer", prepared=True)
    assert [s.speedup for s in rank(packed, peer)] == [2]
    assert [s.speedup for s in rank(row("plain", 20), packed, peer)] == [2, 0.5]
    with_a_plain_peer = rank(row("plain", 20), packed, peer, row("slow", 40, "peer"))
    assert [s.speedup for s in with_a_plain_peer] == [0.5, 2]


def test_a_loss_is_shown_as_one():
    (found,) = rank(row("ours", 20), row("peer", 10, "peer"))
    assert (found.winner["series"], found.speedup, found.outcome) == ("peer", 0.5, "loss")


@pytest.mark.parametrize(
    ("time", "spread", "outcome"),
    [(10.2, 0.3, "cannot tell"), (10.05, 0.1, "tie"), (10.04, 0, "tie"), (10.2, 0, "win")],
)
def test_a_tie_needs_a_narrow_interval(time, spread, outcome):
    assert rank(row("ours", 10), row("peer", time, "peer", spread))[0].outcome == outcome


def at_a_wandering_clock(series, us, kind="own", **columns):
    times = tuple(us * slowdown for slowdown in (1, 1.1, 1.04, 1.2, 0.9, 1.15, 0.95, 1, 1.07))
    return row(series, 1.04 * us, kind, 0.1 * us, **{FINAL_TIMES: times}) | columns


def test_a_ratio_comes_from_the_samples_of_each_round():
    (found,) = rank(at_a_wandering_clock("ours", 100), at_a_wandering_clock("peer", 93, "peer"))
    assert astuple(found.ratio) == pytest.approx((0.93, 0.93, 0.93))
    assert found.outcome == "loss" and found.is_behind


def test_a_peer_with_a_lucky_median_does_not_hide_a_faster_one():
    lucky = at_a_wandering_clock("lucky", 95, "peer", time_us=90)
    (found,) = rank(at_a_wandering_clock("ours", 100), lucky, at_a_wandering_clock("p", 93, "peer"))
    assert (found.peer["series"], found.speedup) == ("p", pytest.approx(0.93))


def test_any_ratio_under_1_is_behind_but_not_a_teaching_variants():
    (unclear,) = rank(row("ours", 10, spread=2), row("peer", 9.3, "peer"))
    assert (unclear.outcome, unclear.is_behind) == ("cannot tell", True)
    (teaching,) = rank(row("naive", 40, teaches=True), row("peer", 10, "peer"))
    assert (teaching.speedup, teaching.outcome, teaching.is_behind) == (0.25, None, False)


def test_neither_a_wrong_candidate_nor_a_lucky_first_sample_wins():
    (found,) = rank(
        row("wrong", 1, status="wrong"), row("ours", 9, finalist=False), row("ours", 10)
    )
    assert found.winner["time_us"] == 10
