"""The sampling rules, on graphs that report made-up times. test_clock.py has the real clock."""

import itertools
import random
from types import SimpleNamespace

from ridgepoint.device.sensors import Reading
from ridgepoint.measure.timing import race
from ridgepoint.measure.timing.timer import Timer, Timing
from support.lab import unsupervised


def entry(name, times, log=None, series="ours"):
    times = iter(times)

    def run():
        if log is not None:
            log.append(name)
        return next(times)

    graph = SimpleNamespace(run=run, calls=1, overlaps=False)
    return Timing({"id": name, "kind": "own", "series": series}, "serial", graph, 1, run())


def sample(cpu, entries, stage="sweep", budget_s=60, throttle="", shared=False, drop=False):
    device = cpu.cpu(0)
    device.sensors = SimpleNamespace(read=lambda with_power: Reading(1000, 2000, None, throttle))
    device.sensors.card_is_shared = iter([False, shared, *[False] * 400]).__next__
    timer = Timer.__new__(Timer)
    timer._gpu, timer._progress, timer._order = device, unsupervised(), random.Random(0)
    timer.sample(entries, stage, 9, budget_s, drop)


def test_rounds_are_shuffled_and_all_stay_until_the_noisiest_is_precise(cpu):
    noise, log = random.Random(0), []
    steady = entry("steady", itertools.repeat(10), log)
    noisy = entry("noisy", (noise.gauss(10, 0.15) for _ in itertools.count()), log)
    sample(cpu, [steady, noisy])
    assert noisy.estimate("sweep").precise
    assert steady.estimate("sweep").count == noisy.estimate("sweep").count > 9
    assert set(log[2::2]) == {"steady", "noisy"}


def test_a_spent_budget_and_throttling_are_flagged(cpu):
    wild = entry("wild", itertools.cycle([10, 20, 30]))
    sample(cpu, [wild], budget_s=0, throttle="power_cap")
    columns = race.timing_columns(wild, ["too_few_copies"])
    assert columns["flags"] == "imprecise,throttled,too_few_copies"
    assert (columns["samples"], columns["power_w"]) == (3, None)


def test_another_process_on_the_card_is_flagged_even_if_it_leaves_again(cpu):
    steady = entry("steady", itertools.repeat(10))
    sample(cpu, [steady], shared=True)
    assert race.timing_columns(steady)["flags"] == "shared_card"


def test_a_search_drops_clear_losers_but_no_series_and_nobody_for_one_bad_sample(cpu):
    entries = [entry(str(time), itertools.repeat(time)) for time in (10, 11, 13)]
    entries.append(entry("unlucky", itertools.chain([10, 30], itertools.repeat(10))))
    entries.append(entry("peer", itertools.repeat(30), series="peer"))
    sample(cpu, entries, drop=True)
    assert [e.row["id"] for e in entries if e.estimate("sweep").count < 9] == ["13"]
    assert race.timing_columns(entries[2])["flags"] == "dropped"
    assert entries[2] not in race.finalists(entries)


def test_a_very_slow_candidate_gets_three_samples(cpu):
    entries = [entry(str(time), itertools.repeat(time)) for time in (20, 240, 5000)]
    race.mark_very_slow(entries)
    sample(cpu, entries)
    assert [e.estimate("sweep").count for e in entries] == [9, 9, 3]


def test_leaders_of_each_series_are_reported_from_fresh_samples(cpu):
    lucky = entry("lucky", itertools.chain([9] * 10, itertools.repeat(11)))
    others = [entry(str(time), itertools.repeat(time)) for time in (10, 12)]
    peer = entry("peer", itertools.repeat(30), series="peer")
    sample(cpu, [lucky, *others, peer])
    chosen = race.finalists([lucky, *others, peer])
    assert [e.row["id"] for e in chosen] == ["lucky", "10", "peer"]
    sample(cpu, chosen, "final")
    assert race.timing_columns(lucky)["time_us"] == 11
