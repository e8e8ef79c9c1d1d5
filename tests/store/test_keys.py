"""What is measured again, and what is not, after each kind of change."""

import json
import subprocess
import sys

import pytest

from ridgepoint.store.keys import code_key
from support.lab import experiment
from support.project import Project

PLAN = """
import json, sys
from ridgepoint.spec.card import Card
from ridgepoint.config.models import validate
from ridgepoint.config.layers import Layer
from ridgepoint.plan.planner import plan_run
config, driver, nvcc = json.loads(sys.argv[1])
card = Card("A card", "sm_90a", 132, 1, 1, driver)
run = plan_run(validate([Layer("", config)]), card, {"nvcc": nvcc})
jobs = {build.name: build.source.split("/")[1] for build in run.builds} | {run.roofs.key: "roofs"}
for e in run.experiments:
    jobs |= {race.key: f"{e.name} {race.check.cases[0]}" for race in e.races}
    jobs[e.edge_check.key] = f"{e.name} edges"
print(json.dumps(jobs))
"""
SLOW = experiment(([1, 2], 32, 64), name="slow", variants={"naive": {"block_size": [32, 64]}})
FAST = experiment((3, 32, 64), name="fast", variants=["tma_wgmma", "mma_sync"])
ALL_SLOW, ALL_FAST = {"slow 1x32x64", "slow 2x32x64", "slow edges"}, {"fast 3x32x64", "fast edges"}


def jobs(project, *experiments, driver="1", nvcc="1", **keys):
    given = json.dumps([{"experiments": experiments or (SLOW, FAST), **keys}, driver, nvcc])
    command = [sys.executable, "-c", PLAN, given]
    return json.loads(subprocess.check_output(command, cwd=project.root / "workflow"))


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    """The jobs that are not among those planned in another folder."""
    before = jobs(Project(tmp_path_factory.mktemp("elsewhere")))
    return lambda after: {name for key, name in after.items() if key not in before}


def test_order_names_and_the_timeout_change_nothing(project, new):
    slow = experiment(([2, 1], 32, 64), name="new", variants={"naive": {"block_size": [64, 32]}})
    fast = FAST | {"variants": ["mma_sync", "tma_wgmma"], "modes": ["chained", "serial"]}
    assert new(jobs(project, fast, slow, timeout_s=5)) == set()


def test_an_experiments_own_budget_stands_for_the_configs(project, new):
    after = jobs(project, SLOW | {"budget_s": 10}, FAST, budget_s=1)
    assert new(after) == {"fast 3x32x64"}


def test_a_new_shape_is_one_race(project, new):
    fast = FAST | {"shapes": {"M": [3, 100], "N": 32, "K": 64}}
    assert new(jobs(project, SLOW, fast)) == {"fast 100x32x64"}


def test_a_new_block_size_reruns_its_experiment_and_compiles_nothing(project, new):
    slow = SLOW | {"variants": {"naive": {"block_size": [32, 64, 96]}}}
    assert new(jobs(project, slow, FAST)) == ALL_SLOW


@pytest.mark.parametrize("change", [{"label": "again"}, {"seed": 1}, {"driver": "2"}])
def test_these_measure_everything_and_compile_nothing(project, new, change):
    assert new(jobs(project, **change)) == ALL_SLOW | ALL_FAST | {"roofs"}


def test_a_new_compiler_changes_everything(project, new):
    after = jobs(project, nvcc="2")
    assert new(after) == set(after.values())


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("kernels/gemm_fp8/naive.cu", ALL_SLOW | {"naive.cu"}),
        ("kernels/gemm_fp8/operation.py", ALL_SLOW | ALL_FAST),
        ("workflow/ridgepoint/measure/timing/timer.py", ALL_SLOW | ALL_FAST | {"roofs"}),
        ("workflow/ridgepoint/report/style.py", set()),
    ],
)
def test_an_edit_reruns_what_depends_on_it(project, new, file, expected):
    project.append(file, "\n")
    assert new(jobs(project)) == expected


def test_a_pattern_of_code_that_matches_nothing_is_refused():
    with pytest.raises(FileNotFoundError, match="matches plan/moved"):
        code_key("plan/*.py", "plan/moved.py")
