"""Weights that lie in several arrays, and multiply in one launch."""

import numpy as np
import pytest

from ridgepoint.catalog.loading import load_operation
from ridgepoint.errors import UserError
from support.lab import experiment

FP8, W4 = load_operation("gemm_fp8"), load_operation("gemm_w4")
QKV = {"matrices": 3, "later_rows": 64, "has_bias": True}
SCHEDULES = [
    {"schedule": "data_parallel", "cluster": ["1x1", "1x2", "2x1"], "blocks": 2},
    {"splits": 3, "exchange": ["cluster", "workspace"], "cluster": "1x1"},
    {"schedule": "stream_k", "stream_waves": 1, "cluster": "1x1", "blocks": 5},
]


def each_schedule(*tiles):
    return [{"tile_m": m, "tile_n": n} | schedule for m, n in tiles for schedule in SCHEDULES]


def test_the_rows_follow_one_another():
    inputs = {"x": [[1]], "x_scale": [1], "w": [[1], [2]], "w_2": [[3]], "w_3": [[4]]}
    inputs |= {"w_scale": [1], "w_scale_2": [10], "w_scale_3": [100]}
    arrays = {name: np.array(values, float) for name, values in inputs.items()}
    y, _ = FP8.reference(FP8.case(1, 4, 1, matrices=3, later_rows=1), arrays, range(1))["y"]
    assert y.tolist() == [[1, 2, 30, 400]]


@pytest.mark.parametrize(
    ("operation", "options"),
    [(FP8, QKV | {"scaling": "block"}), (W4, {"matrices": 2, "activation": "swiglu"})],
)
def test_the_references_agree(lab, operation, options):
    lab.assert_references_agree(operation, operation.case(3, 160, 136, **options), range(3))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("operation", "options"),
    [
        (FP8, QKV | {"scaling": "block", "w_scaling": "row"}),
        (W4, QKV | {"zero_points": True}),
        (W4, {"matrices": 2, "activation": "swiglu"}),
    ],
    ids=["fp8", "w4", "gate and up"],
)
def test_every_schedule_is_right(lab, operation, options):
    shapes = [(3, 320, 400), (19, 208, 400)]
    assert len(lab.decisions(operation, shapes, each_schedule((16, 64), (32, 16)), options)) >= 6


@pytest.mark.system
def test_tall_tiles_take_each_matrix_s_block_scales(lab):
    sweep, options = each_schedule((128, 64)), QKV | {"scaling": "block"}
    assert lab.decisions(FP8, [(135, 320, 272)], sweep, options)


def test_too_few_rows_are_refused(cpu):
    with pytest.raises((UserError, ValueError), match="more than 128 weight rows for 3 matrices"):
        cpu.plan(experiment((1, 128, 16), options=QKV))
