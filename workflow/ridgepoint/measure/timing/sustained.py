"""Times a graph that runs without pause, once the card's clocks have settled under it."""

import math
import random
import statistics
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from ridgepoint.measure.timing.timer import Timing
from ridgepoint.measure.worker import Progress, Row

if TYPE_CHECKING:
    from ridgepoint.device.sensors import Sensors

ROUNDS = 2
BURST_US = 20_000  # The length of a burst.
FIRST_WARM_UP_S, WINDOW_S, LONGEST_WARM_UP_S, MEASURED_S = 3.0, 0.5, 5.0, 1.0
SETTLED = 0.01  # The clocks have settled when the means of two windows in a row are this close.


@dataclass(frozen=True)
class Burst:
    """Launches that are queued at once. `joules` is the energy counter at their start, and
    `calls` includes the untimed ones."""

    sample: Row
    joules: float | None
    calls: int


def _run_for(seconds: float, timing: Timing, sensors: "Sensors", progress: Progress) -> list[Burst]:
    """Runs bursts for this long. The sensors are read while the card is busy, and the last
    launch of a burst is its sample."""
    calls = timing.untimed_calls + timing.graph.calls
    launches = 1 + math.ceil(BURST_US / (calls * timing.first_us))
    bursts: list[Burst] = []
    end = time.monotonic() + seconds
    while not bursts or time.monotonic() < end:
        with progress.blaming(timing.row):
            for _ in range(launches - 1):
                timing.graph.enqueue()
            joules, reading = sensors.joules(), sensors.read()
            sample = {"time_us": timing.graph.run(), **asdict(reading)}
        bursts.append(Burst(sample, joules, launches * calls))
    return bursts


def _settles(timing: Timing, sensors: "Sensors", progress: Progress) -> bool:
    last = math.inf
    for _ in range(round(LONGEST_WARM_UP_S / WINDOW_S)):
        bursts = _run_for(WINDOW_S, timing, sensors, progress)
        clock = statistics.fmean(burst.sample["sm_clock_mhz"] or 0 for burst in bursts)
        if abs(clock - last) <= SETTLED * clock:
            return clock > 0  # Where the clock cannot be read, nothing is known.
        last = clock
    return False


def joules_per_call(bursts: Sequence[Burst]) -> float | None:
    """The energy of one call. NVML's counter steps only about ten times a second, so this
    measures from its first step to its last."""
    moves = [i for i in range(1, len(bursts)) if bursts[i].joules != bursts[i - 1].joules]
    if len(moves) < 2:
        return None
    first, last = bursts[moves[0]].joules, bursts[moves[-1]].joules
    if first is None or last is None:
        return None
    return (last - first) / sum(burst.calls for burst in bursts[moves[0] : moves[-1]])


def sustain(timings: Sequence[Timing], sensors: "Sensors", progress: Progress, seed: int) -> None:
    """Takes the final samples of each timing. The second round runs in reverse order, so that a
    warming card affects all alike."""
    order = random.Random(seed).sample(timings, len(timings))
    for number in range(1, ROUNDS + 1):
        for timing in order:
            if number == 1 and timing is order[0]:
                _run_for(FIRST_WARM_UP_S, timing, sensors, progress)
            timing.unsettled |= not _settles(timing, sensors, progress)
            bursts = _run_for(MEASURED_S, timing, sensors, progress)
            timing.shared_card |= sensors.card_is_shared()
            samples = ({"round": number} | burst.sample for burst in bursts)
            timing.samples.setdefault("final", []).extend(samples)
            if (joules := joules_per_call(bursts)) is not None:
                timing.joules.append(joules)
        order.reverse()
