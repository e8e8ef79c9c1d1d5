from ridgepoint.config.layers import Layer
from ridgepoint.config.models import validate
from ridgepoint.plan.planner import plan_run
from ridgepoint.runner.progress import expected_seconds
from ridgepoint.spec.card import Card
from support.lab import experiment

H100 = Card("NVIDIA H100 80GB HBM3", "sm_90a", 1, 1, 1, "")


def seconds_a_race(budget_s, *own_budgets):
    experiments = [
        experiment((16 * (1 + i), 64, 128), name=f"e{i}", variants=["naive"], budget_s=own)
        for i, own in enumerate(own_budgets)
    ]
    config = validate([Layer("", {"budget_s": budget_s, "experiments": experiments})])
    return expected_seconds(plan_run(config, H100, {"nvcc": ""}), 1, 1)["time_race"]


def test_the_time_left_counts_each_experiments_own_budget():
    assert seconds_a_race(4, None, 60) == seconds_a_race(32, None, None) > seconds_a_race(4, None)
