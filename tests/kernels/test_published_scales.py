"""The options that let the kernels take a checkpoint's scales as they are."""

import numpy as np
import pytest

from ridgepoint.catalog.loading import load_operation
from ridgepoint.errors import UserError
from ridgepoint.spec.buffers import REAL

GEMM, MLP, QUANTISE, W4 = map(load_operation, ("gemm_fp8", "mlp_fp8", "quantise_fp8", "gemm_w4"))


def test_even_and_odd_rows_have_their_own_blocks():
    case = GEMM.case(1, 258, 1, scaling="block", w_scaling="interleaved")
    inputs = {"x": np.ones((1, 1)), "w": np.ones((258, 1)), "x_scale": np.ones((1, 4))}
    inputs["w_scale"] = np.array([[[2], [3]], [[5], [7]]])
    y, _ = GEMM.reference(case, inputs, range(1))["y"]
    assert y[0].tolist() == [2, 3] * 128 + [5, 7]
    with pytest.raises(UserError, match="w_scaling row needs the scaling block"):
        GEMM.buffers(GEMM.case(1, 1, 1, w_scaling="row"))


@pytest.mark.slow
@pytest.mark.parametrize("w_scaling", ["interleaved", "row"])
def test_the_gemm_takes_other_scales_of_weights_in_every_kind_of_tile(lab, w_scaling):
    options = {"scaling": "block", "w_scaling": w_scaling}
    lab.assert_references_agree(GEMM, GEMM.case(3, 260, 140, **options), range(3), REAL)
    sweep = [
        {"tile_m": 16, "tile_n": 112, "splits": 2},
        {"tile_m": 128, "tile_n": 64},
        {"tile_m": 256, "tile_n": 128},
    ]
    assert len(lab.decisions(GEMM, [(136, 272, 144)], sweep, options)) == 3


@pytest.mark.parametrize(
    ("calibration", "scales", "values"),
    [("fixed", [2, 2], [[448, -1], [112, 0]]), ("capped", [2, 0.5], [[448, -1], [448, 0]])],
)
def test_a_calibration_replaces_or_caps_the_scale(lab, calibration, scales, values):
    inputs = {"wide": np.array([[4096, -2], [224, 0]]), "input_scale": np.array([2])}
    case = QUANTISE.case(2, 2, scaling="row", calibration=calibration)
    found = lab.run(QUANTISE, case, "in_registers", inputs)
    assert found["scales"].tolist() == scales and found["values"].tolist() == values


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{"calibration": "fixed"}, {"calibration": "capped", "scaling": "block", "has_norm": True}],
)
def test_each_quantiser_follows_a_calibration(lab, options):
    assert lab.assert_right_at_the_edges(QUANTISE, options=options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"scaling": "interleaved"}, {"scaling": "row", "calibration": "fixed"}]
)
def test_the_mlp_takes_them(lab, options):
    lab.assert_references_agree(MLP, MLP.case(2, 133, 140, **options), range(2), REAL)
    low = {"up_tile_m": 16, "down_tile_m": 16}
    assert lab.decisions(MLP, [(3, 144, 272)], low, options, "chain")
    assert lab.decisions(MLP, [(3, 137, 131)], {}, options, "naive")


@pytest.mark.slow
@pytest.mark.parametrize("group", [128, 32])
def test_scales_of_fp16_go_with_an_x_of_bf16(lab, group):
    options = {"fp16_scales": True, "group": group}
    assert lab.decisions(W4, [(3, 40, 160)], {"tile_m": 16}, options)
    assert lab.decisions(W4, [(3, 40, 160)], {}, options, "mma_sync")
