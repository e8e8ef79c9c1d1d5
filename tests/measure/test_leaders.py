import pytest

from ridgepoint.measure.timing.leaders import level
from ridgepoint.measure.timing.timer import Timing


def timing(series, throttle_reasons, **stages):
    samples = {
        stage: [{"time_us": time, "throttle_reasons": throttle_reasons} for time in times]
        for stage, times in stages.items()
    }
    return Timing({"series": series}, "serial", None, 1, 0, samples=samples)


def test_under_a_power_limit_all_rows_get_the_clock_of_the_final_rounds():
    leader = timing("gemm", "power", sweep=[100, 104, 102], final=[110, 110, 110])
    other, dropped = (
        timing("gemm", "", sweep=[101, 105.04, 103.02]),
        timing("gemm", "", sweep=[150]),
    )
    best_floor = timing("floor", "power", sweep=[20, 20, 20], final=[20, 20, 20])
    floor = timing("floor", "", sweep=[21, 21, 21])
    level([leader, other, dropped, best_floor, floor], [leader, best_floor])
    times = [each.levelled.median for each in (other, dropped, floor)]
    assert times == pytest.approx([111.1, 165, 21]) and leader.levelled is None


def test_without_one_a_time_is_the_median_of_its_samples():
    leader, other = timing("gemm", "", sweep=[100], final=[101]), timing("gemm", "", sweep=[105])
    level([leader, other], [leader])
    assert other.levelled is None
