"""On a made-up card, whose clock sinks under load and whose energy counter moves in steps."""

from types import SimpleNamespace

import pytest

from ridgepoint.device.sensors import Reading
from ridgepoint.measure.timing import race, sustained
from ridgepoint.measure.timing.timer import Timing
from support.lab import unsupervised


class Card:
    def __init__(self, clock, has_counter=True):
        self.now, self.energy, self.counter = 0, 0, 0
        self.clock, self.has_counter = clock, has_counter

    def entry(self, watts):
        def launch():
            call_us, before = 100 * 1500 / self.clock(self.now), self.now
            self.now += 13 * call_us / 1e6
            self.energy += watts * (self.now - before)
            if int(10 * self.now) > int(10 * before):
                self.counter = self.energy
            return call_us

        graph = SimpleNamespace(enqueue=launch, run=launch, calls=10, overlaps=False)
        return Timing({}, "sustained", graph, 3, first_us=75, untimed_calls=3)

    def joules(self):
        return self.counter if self.has_counter else None

    def read(self):
        return Reading(self.clock(self.now), None, None, "")

    def card_is_shared(self):
        return False


def columns(monkeypatch, card, *watts):
    monkeypatch.setattr(sustained, "time", SimpleNamespace(monotonic=lambda: card.now))
    entries = list(map(card.entry, watts))
    sustained.sustain(entries, card, unsupervised(), 0)
    return [race.timing_columns(entry) for entry in entries]


def test_time_and_energy_are_those_of_the_settled_card(monkeypatch):
    hungry, frugal = columns(monkeypatch, Card(lambda now: max(1500, 1980 - 100 * now)), 700, 350)
    assert hungry["time_us"] == frugal["time_us"] == 100 and hungry["flags"] == ""
    assert hungry["joules_per_call"] == pytest.approx(700 * 100e-6, rel=0.02)
    assert frugal["joules_per_call"] == pytest.approx(350 * 100e-6, rel=0.02)


def test_a_clock_that_never_settles_is_flagged_and_no_counter_gives_no_energy(monkeypatch):
    (found,) = columns(monkeypatch, Card(lambda now: 1980 * 0.95**now, has_counter=False), 700)
    assert "unsettled" in found["flags"] and found["joules_per_call"] is None
