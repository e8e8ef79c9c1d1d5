from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from ridgepoint.catalog.loading import load_operation
from ridgepoint.device.base import numpy_type
from ridgepoint.spec.site import Site

QUANTISE = load_operation("quantise_fp8")


@pytest.mark.parametrize(
    "options",
    [
        {"scaling": "tensor"},
        {"scaling": "row"},
        {"scaling": "block"},
        {"scaling": "block", "operand": "w"},
    ],
)
def test_both_variants_are_right_at_the_edge_shapes(lab, options):
    variants = {
        "three_launches": None,
        "in_registers": {"runs": ["auto", 4], "cluster": ["auto", 1, 8]},
    }
    ran = lab.assert_right_at_the_edges(QUANTISE, options=options, variants=variants)
    assert ran >= variants.keys()


@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
@pytest.mark.parametrize(
    ("shape", "blocks"),
    [
        ((1, 8), 1),
        ((65, 136), "auto"),
        pytest.param((31, 4104), 1, marks=pytest.mark.slow),  # More than shared memory holds.
        pytest.param((53, 4104), 1, marks=pytest.mark.slow),  # More than that and the registers.
        # More blocks than run at once, so the first wait in vain.
        pytest.param((13, 4104), 400, marks=pytest.mark.slow),
    ],
)
def test_one_launch_finds_a_tensors_largest_wherever_it_lies(lab, dtype, shape, blocks):
    random, case = np.random.default_rng(0), QUANTISE.case(*shape, dtype=dtype)
    for place in (0, -1):
        wide = random.normal(size=shape).astype(numpy_type(dtype)).astype(np.float32)
        wide.flat[place] = -7
        found = lab.run(QUANTISE, case, "on_chip", {"wide": wide}, blocks=blocks)
        assert found["scales"] == 7 / 448
        wanted = (64 * wide).astype(ml_dtypes.float8_e4m3fn).astype(float)
        np.testing.assert_array_equal(found["values"], wanted)


def test_one_launch_for_a_tensor_is_right_at_the_edge_shapes(lab):
    assert "on_chip" in lab.assert_right_at_the_edges(QUANTISE, variants=["on_chip"])


@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
def test_the_tuned_kernel_divides_as_pytorch_does_and_keeps_a_nan_to_its_row(lab, dtype):
    wide = (
        np.random.default_rng(0).normal(size=(6, 72)).astype(numpy_type(dtype)).astype(np.float32)
    )
    wide[2, 5], wide[3], wide[4, 8] = np.nan, 0, -np.inf
    case = QUANTISE.case(6, 72, scaling="row", dtype=dtype, out_dtype="e5m2")
    found = lab.run(QUANTISE, case, "in_registers", {"wide": wide})
    scales = np.abs(wide).max(1) / np.float32(57344)
    scales[3] = 1
    np.testing.assert_array_equal(found["scales"], scales)
    with np.errstate(invalid="ignore"):
        wanted = (wide / scales[:, None]).astype(ml_dtypes.float8_e5m2).astype(float)
    np.testing.assert_array_equal(found["values"], wanted)


@pytest.mark.parametrize("out_dtype", ["e4m3", "e5m2"])
def test_quotients_near_a_tie_round_as_a_division_does_at_any_scale(lab, out_dtype):
    narrow = numpy_type(out_dtype)
    steps = np.arange(128, dtype=np.uint8).view(narrow).astype(np.float32)
    steps = steps[np.isfinite(steps)]
    scales = np.float32(2.0 ** np.random.default_rng(0).uniform(-140, 110, (200, 1)))
    ties = scales * (steps[1:] + steps[:-1]) / 2
    wide = np.hstack([scales * steps[-1], ties, -np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    case = QUANTISE.case(*wide.shape, scaling="row", dtype="fp32", out_dtype=out_dtype)
    found = lab.run(QUANTISE, case, "in_registers", {"wide": wide})
    quotients = wide / np.float32(found["scales"])[:, None]
    wanted = quotients.clip(-steps[-1], steps[-1]).astype(narrow).astype(float)
    np.testing.assert_array_equal(found["values"], wanted)


def test_a_norm_counts_each_column_of_a_row_that_several_blocks_share_once(lab):
    wide, gain = np.ones((2, 8200), np.float32), np.ones(8200, np.float32)
    wide[0, [0, 4095, 4096, 8191, 8192, 8199]] = 64
    case = QUANTISE.case(2, 8200, scaling="block", has_norm=True, epsilon=1e-30)
    found = lab.run(QUANTISE, case, "in_a_chain", {"wide": wide, "gain": gain})
    ones = found["values"][:, 1::4096] * found["scales"][::32, :2].T
    roots = np.sqrt(np.mean(wide**2, 1, keepdims=True))
    np.testing.assert_allclose(ones * roots, 1, rtol=1e-5)


@pytest.mark.parametrize("site", [Site(), Site(changing=("gain",), guards_next=True)])
def test_after_a_norm_a_group_of_zeros_has_the_scale_one_and_a_tiny_group_stays_tiny(lab, site):
    wide = np.repeat(np.float32([[2.0**58, 0, 2.0**-70]]), 128, axis=1)
    case = QUANTISE.case(1, 384, scaling="block", has_norm=True)
    inputs = {"wide": wide, "gain": np.ones(384, np.float32)}
    found = lab.run(QUANTISE, replace(case, site=site), "in_a_chain", inputs)
    scales = found["scales"][:, 0]
    large, zero, tiny = found["values"][0, ::128] * scales
    assert large == pytest.approx(3**0.5) and (zero, scales[1]) == (0, 1) and tiny < 2.0**-126


@pytest.mark.parametrize("has_norm", [False, True])
def test_the_kernel_between_gemms_is_right_at_the_edge_shapes(lab, has_norm):
    options = {"scaling": "block", "has_norm": has_norm}
    assert "in_a_chain" in lab.assert_right_at_the_edges(
        QUANTISE, options=options, variants=["in_a_chain"]
    )
