"""Times a graph that runs without pause, once the card's clocks have settled under it."""

import math
import random
import statistics
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from ridgepoint.measure.timing import Entry
from ridgepoint.measure.worker import Progress, Row

if TYPE_CHECKING:
    from ridgepoint.device.sensors import Sensors

ROUNDS = 2
BURST_US = 20_000  # Of work that is queued at once.
FIRST_WARM_UP_S, WINDOW_S, LONGEST_WARM_UP_S, MEASURED_S = 3.0, 0.5, 5.0, 1.0
SETTLED = 0.01  # Two windows in a row have mean clocks this close.


@dataclass(frozen=True)
class Burst:
    """`joules` is the energy counter as it began, and `calls` counts the untimed ones too."""

    sample: Row
    joules: float | None
    calls: int


def _run_for(seconds: float, entry: Entry, sensors: "Sensors", progress: Progress) -> list[Burst]:
    """The sensors are read while the card is busy, and a burst's last launch is its sample."""
    calls = entry.untimed_calls + entry.graph.calls
    launches = 1 + math.ceil(BURST_US / (calls * entry.first_us))
    bursts: list[Burst] = []
    end = time.monotonic() + seconds
    while not bursts or time.monotonic() < end:
        with progress.blaming(entry.row):
            for _ in range(launches - 1):
                entry.graph.enqueue()
            joules, reading = sensors.joules(), sensors.read()
            sample = {"time_us": entry.graph.run(), **asdict(reading)}
        bursts.append(Burst(sample, joules, launches * calls))
    return bursts


def _settles(entry: Entry, sensors: "Sensors", progress: Progress) -> bool:
    last = math.inf
    for _ in range(round(LONGEST_WARM_UP_S / WINDOW_S)):
        bursts = _run_for(WINDOW_S, entry, sensors, progress)
        clock = statistics.fmean(burst.sample["sm_clock_mhz"] or 0 for burst in bursts)
        if abs(clock - last) <= SETTLED * clock:
            return clock > 0  # Where the clock cannot be read, nothing is known.
        last = clock
    return False


def joules_per_call(bursts: Sequence[Burst]) -> float | None:
    """The counter moves only about ten times a second, so this counts from one move to another."""
    moves = [i for i in range(1, len(bursts)) if bursts[i].joules != bursts[i - 1].joules]
    if len(moves) < 2:
        return None
    first, last = bursts[moves[0]].joules, bursts[moves[-1]].joules
    if first is None or last is None:
        return None
    return (last - first) / sum(burst.calls for burst in bursts[moves[0] : moves[-1]])


def sustain(entries: Sequence[Entry], sensors: "Sensors", progress: Progress, seed: int) -> None:
    """Gives each its final samples. The second round runs backwards, to share out any warming."""
    order = random.Random(seed).sample(entries, len(entries))
    for number in range(1, ROUNDS + 1):
        for entry in order:
            if number == 1 and entry is order[0]:
                _run_for(FIRST_WARM_UP_S, entry, sensors, progress)
            entry.unsettled |= not _settles(entry, sensors, progress)
            bursts = _run_for(MEASURED_S, entry, sensors, progress)
            entry.shared_card |= sensors.card_is_shared()
            samples = ({"round": number} | burst.sample for burst in bursts)
            entry.samples.setdefault("final", []).extend(samples)
            if (joules := joules_per_call(bursts)) is not None:
                entry.joules.append(joules)
        order.reverse()
