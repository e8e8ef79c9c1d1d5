import ml_dtypes
import numpy as np
import pytest

from ridgepoint.catalog.loading import load_operation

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
    variants = {"three_launches": None, "in_registers": {"runs": ["auto", 4]}}
    ran = lab.assert_right_at_the_edges(QUANTISE, options=options, variants=variants)
    assert ran >= variants.keys()


def test_the_tuned_kernel_divides_as_pytorch_does_and_keeps_a_nan_to_its_row(lab):
    wide = np.random.default_rng(0).normal(size=(6, 72)).astype(np.float32)
    wide[2, 5], wide[3] = np.nan, 0
    case = QUANTISE.case(6, 72, scaling="row", dtype="fp32", out_dtype="e5m2")
    found = lab.run(QUANTISE, case, "in_registers", {"wide": wide})
    scales = np.abs(wide).max(1) / np.float32(57344)
    scales[3] = 1
    np.testing.assert_array_equal(found["scales"], scales)
    wanted = (wide / scales[:, None]).astype(ml_dtypes.float8_e5m2).astype(float)
    np.testing.assert_array_equal(found["values"], wanted)


@pytest.mark.parametrize("has_norm", [False, True])
def test_the_kernel_between_gemms_is_right_at_the_edge_shapes(lab, has_norm):
    options = {"scaling": "block", "has_norm": has_norm}
    assert "in_a_chain" in lab.assert_right_at_the_edges(
        QUANTISE, options=options, variants=["in_a_chain"]
    )
