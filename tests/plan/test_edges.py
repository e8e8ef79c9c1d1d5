"""The edge shapes that are found for a kernel, and the run of one that has none."""

import pandas as pd
import pytest

from ridgepoint.plan.edges import shapes_that_meet
from ridgepoint.report.verdicts import _skipped_everywhere
from support.scale import KERNEL, LAUNCH, scale

EDGES = [{"M": 1, "N": 1}, {"M": 3, "N": 37}]


@pytest.mark.parametrize(
    ("condition", "free", "shapes"),
    [
        ("N % 256 == 0", "N", [(1, 256), (3, 768)]),
        ("N % (tile * 5) == 0", "N", [(1, 35), (3, 105)]),
        ("M == N and N % 16 == 0", "MN", [(16, 16), (48, 48)]),
        ("N == 2 * M", "MN", [(1, 2), (32, 64)]),
        ("N > 1000 and M % 2 == 0", "MN", [(2, 1001), (6, 2048)]),
        ("N < 0", "N", []),
    ],
)
def test_the_nearest_shapes_that_meet_a_condition(condition, free, shapes):
    found = shapes_that_meet(condition, {"tile": 7}, EDGES, [{"M": 4096, "N": 8192}], free)
    assert [tuple(shape.values()) for shape in found] == shapes


def test_only_the_kernel_that_needs_a_found_shape_is_checked_at_it(cpu, write):
    write("mine.cu", KERNEL)
    write("broken.cu", KERNEL.replace("2 * x[i]", "42"))
    picky = LAUNCH | {"source": "broken.cu", "requires": "N % 256 == 0"}
    planned = scale(write, shapes="65536x256", kernels={"plain": LAUNCH, "picky": picky})
    ran = [row for row in cpu.rows_of(planned, edge=True) if row["status"] != "skipped"]
    assert {(row["variant"], row["shape"]["N"], row["status"]) for row in ran} == {
        ("plain", 5, "ok"),
        ("picky", 256, "wrong"),
        ("picky", 768, "wrong"),
    }


def test_a_kernel_that_is_never_told_the_batch_is_checked_without_one(cpu, write):
    write("mine.cu", KERNEL)
    launch = LAUNCH | {"arguments": "x, y, N"}
    for grid, is_told in (("M", False), ("M * batch", True)):
        planned = {"name": "a", "operation": "gemm", "shapes": "8x8x8", "variants": ["naive"]}
        (jobs,) = cpu.plan(planned | {"kernels": {"mine": launch | {"grid": grid}}}).experiments
        check = jobs.edge_check
        (mine,) = (candidate for candidate in check.candidates if candidate.variant == "mine")
        entered = {case.shape["batch"] for case in check.cases if check.enters(mine, case)}
        assert 1 in entered and (len(entered) > 1) == is_told


@pytest.mark.parametrize(
    ("requires", "fails"),
    [("M == 65536 and N == 256", True), ("N < 0", True), ("N > 0 and multiple == 2", False)],
)
def test_a_kernel_with_no_shape_to_run_at_fails_the_run(cpu, write, requires, fails):
    mine = LAUNCH | {"requires": requires, "parameters": {"multiple": 1}}
    write("mine.cu", KERNEL)
    planned = scale(write, shapes="65536x256", kernels={"mine": mine})
    rows = [row | {"edge": edge} for edge in (False, True) for row in cpu.rows_of(planned, edge)]
    checks = pd.DataFrame(rows).assign(experiment="test", options="{}", params='{"multiple": 1}')
    ((line, lacks_a_shape),) = _skipped_everywhere(checks, cpu.plan(planned))
    assert line.startswith("test/mine: ") and lacks_a_shape == fails
