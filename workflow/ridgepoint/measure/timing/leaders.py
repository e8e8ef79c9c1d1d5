"""Which candidates of a race are timed afresh, and how the others stay comparable with them."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import geometric_mean

from ridgepoint.measure.timing.statistics import estimate
from ridgepoint.measure.timing.timer import Timing

# Some of cuBLASLt's kernels flip between two times 3% apart, and must not drop out for that.
CLOSE, FEWEST_FINALISTS, MOST_FINALISTS = 1.04, 2, 5
# A candidate is very slow if it takes both SLOW_RATIO times the leader's time and SLOW_US, or if it
# takes SLOWEST_US.
SLOW_RATIO, SLOW_US, SLOWEST_US = 10, 250, 100_000


def mark_very_slow(timings: Sequence[Timing]) -> None:
    leader = min((e.first_us for e in timings if e.row["kind"] != "floor"), default=SLOWEST_US)
    for timing in timings:
        timing.very_slow = timing.first_us > min(SLOWEST_US, max(SLOW_US, SLOW_RATIO * leader))


def finalists(timings: Sequence[Timing]) -> list[Timing]:
    """The fastest few tunings of each series in the sweep. The lowest of many noisy times is biased
    low, so these are timed again on fresh samples."""
    groups = defaultdict(list)
    for timing in timings:
        if not timing.very_slow and not timing.dropped:
            groups[timing.mode, timing.row["series"]].append(
                (timing.estimate("sweep").median, timing)
            )
    chosen = []
    for group in groups.values():
        group.sort(key=lambda pair: pair[0])
        close = sum(time <= CLOSE * group[0][0] for time, _ in group)
        chosen += [
            timing for _, timing in group[: min(MOST_FINALISTS, max(FEWEST_FINALISTS, close))]
        ]
    return chosen


def level(timings: Sequence[Timing], leaders: Sequence[Timing]) -> None:
    """Brings the other candidates' times to the clock of the final rounds.

    The leaders alone draw more power than the whole sweep, so under a power limit their final
    rounds run at a lower clock. Each sample of another candidate is then taken as a multiple of
    the samples of its series' leaders in the same round, and multiplied by their final time.
    """
    by_series = defaultdict(list)
    for leader in leaders:
        by_series[leader.mode, leader.row["series"]].append(leader)
    for series, anchors in by_series.items():
        samples = (sample for anchor in anchors for s in anchor.samples.values() for sample in s)
        if not any(sample["throttle_reasons"] for sample in samples):
            continue
        final = geometric_mean(anchor.estimate("final").median for anchor in anchors)
        rounds = zip(*(anchor.samples["sweep"] for anchor in anchors), strict=True)
        factors = [final / geometric_mean(sample["time_us"] for sample in r) for r in rounds]
        for timing in timings:
            if (timing.mode, timing.row["series"]) == series and "final" not in timing.samples:
                pairs = zip(
                    timing.samples["sweep"], factors, strict=False
                )  # It may have left early.
                timing.levelled = estimate([sample["time_us"] * factor for sample, factor in pairs])
