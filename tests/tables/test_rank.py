import pandas as pd
import pytest

from ridgepoint.tables.rank import standings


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
    assert found[0].share_of_floor == 0.5


def test_where_every_peer_prepares_its_weights_that_is_like_for_like():
    packed, peer = row("packed", 5, prepared=True), row("peer", 10, "peer", prepared=True)
    assert [s.speedup for s in rank(packed, peer)] == [2]
    assert [s.speedup for s in rank(row("plain", 20), packed, peer)] == [2, 0.5]
    with_a_plain_peer = rank(row("plain", 20), packed, peer, row("slow", 40, "peer"))
    assert [s.speedup for s in with_a_plain_peer] == [0.5, 2]


def test_a_loss_is_shown_as_one():
    (found,) = rank(row("ours", 20), row("peer", 10, "peer"))
    assert (found.winner["series"], found.speedup, found.tie) == ("peer", 0.5, False)


@pytest.mark.parametrize(
    ("time", "spread", "tie"), [(10.2, 0.3, True), (10.04, 0, True), (10.2, 0, False)]
)
def test_a_difference_inside_the_noise_is_a_tie(time, spread, tie):
    assert rank(row("ours", 10), row("peer", time, "peer", spread))[0].tie is tie


def test_neither_a_wrong_candidate_nor_a_lucky_first_sample_wins():
    (found,) = rank(
        row("wrong", 1, status="wrong"), row("ours", 9, finalist=False), row("ours", 10)
    )
    assert found.winner["time_us"] == 10
