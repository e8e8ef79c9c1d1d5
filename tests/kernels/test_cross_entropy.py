import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ridgepoint.catalog.floors import all_variants
from ridgepoint.catalog.loading import load_operation
from ridgepoint.plan.space import parameter_sets
from ridgepoint.spec.buffers import EXTREME, REAL
from ridgepoint.spec.launch import require_fit
from ridgepoint.spec.parameters import macros
from support.faults import FAULTS
from support.lab import RIGHT, around, choices

OPERATION = load_operation("cross_entropy")
KERNELS = ["three_passes", "two_passes", "row_in_shared", "row_in_cluster"]
INF = math.inf


@pytest.mark.slow
def test_the_default_sweep_is_right_at_the_edge_shapes(lab):
    assert lab.assert_right_at_the_edges(OPERATION) == {*KERNELS, "floor_update"}


@settings(max_examples=20)
@given(
    shape=st.tuples(st.just(1), st.integers(1, 9), around(2, 8, 64, 136, 1024, 4100)),
    tuning=st.tuples(st.just("row_in_cluster"), choices(cluster=[1, 2, 8], block_size=[96, "auto"]))
    | st.tuples(st.just("row_in_shared"), choices(blocks_per_sm=[1, 100], block_size=[96])),
    ignore_index=st.sampled_from([-100, 0, 7]),
    seed=st.integers(0, 1000),
)
@pytest.mark.parametrize("dtype", ["bf16", "fp16", "fp32"])
def test_the_fast_kernels_around_their_boundaries(lab, dtype, shape, tuning, ignore_index, seed):
    options = {"dtype": dtype, "ignore_index": ignore_index}
    assert lab.outcomes(shape, *tuning, seed, options, OPERATION) == RIGHT


@pytest.mark.parametrize(
    ("variant", "dtype"), [("row_in_cluster", "fp32"), ("row_in_shared", "bf16")]
)
def test_the_largest_vocabulary(lab, variant, dtype):
    assert (
        lab.outcomes(
            (1, 1, 262144), variant, {"block_size": "auto"}, 0, {"dtype": dtype}, OPERATION
        )
        == RIGHT
    )


@pytest.mark.gpu
@pytest.mark.parametrize("variant", KERNELS)
def test_more_than_two_to_the_31_elements(gpu, variant):
    assert (
        gpu.outcomes((2, 4100, 262143), variant, {"block_size": 512}, operation=OPERATION) == RIGHT
    )


# Logits and the target; then the loss and the gradient for a dloss of 2, as the docs give them.
CORNERS = [
    ([0, 0, 0, 0], 0, math.log(4), [-1.5, 0.5, 0.5, 0.5]),
    ([-INF, 1e4, -1e4, 1e4], 3, math.log(2), [0, 1, 0, -1]),
    ([1e4, -1e4, -1e4, -1e4], 1, 2 * 9984, [2, -2, 0, 0]),  # 10^4 in bf16 is 9984.
    ([-INF, 3, 3, -INF], 0, INF, [-2, 1, 1, 0]),
    ([-INF] * 4, 2, INF, [0, 0, -2, 0]),
    ([math.nan, 1, 2, 3], -100, 0, [0, 0, 0, 0]),
    *(([5, 5, 5, 5], outside, INF, [0.5] * 4) for outside in (-1, 4, 2**32 + 1)),
]


@pytest.mark.parametrize("variant", KERNELS)
def test_the_corners_are_as_documented(lab, variant):
    logits, targets, losses, gradients = zip(*CORNERS, strict=True)
    given = {"logits": logits, "targets": targets, "dlosses": [2] * len(CORNERS)}
    found = lab.run(OPERATION, OPERATION.case(1, len(CORNERS), 4), variant, given)
    np.testing.assert_allclose(found["losses"], losses, rtol=1e-6)
    np.testing.assert_array_equal(found["logits"], gradients)


@pytest.mark.parametrize("variant", KERNELS)
def test_rows_that_are_all_ignored_give_zeros(lab, variant):
    given = {"logits": np.ones((6, 999)), "targets": [5] * 6, "dlosses": [1] * 6}
    found = lab.run(OPERATION, OPERATION.case(2, 3, 999, ignore_index=5), variant, given)
    assert not found["logits"].any() and not found["losses"].any()


@pytest.mark.parametrize("variant", KERNELS)
@pytest.mark.parametrize("value", [math.nan, INF])
def test_a_nan_or_infinite_logit_spoils_its_own_row_and_no_other(lab, variant, value):
    logits = np.zeros((2, 999))
    logits[0, 500] = value
    given = {"logits": logits, "targets": [3, 3], "dlosses": [1, 1]}
    found = lab.run(OPERATION, OPERATION.case(1, 2, 999), variant, given)
    assert np.isnan(found["losses"][0]) and np.isnan(found["logits"][0]).all()
    assert (
        found["losses"][1] == pytest.approx(math.log(999)) and np.isfinite(found["logits"][1]).all()
    )


@pytest.mark.parametrize("trial", [REAL, EXTREME])
def test_the_device_reference_agrees_with_numpy(lab, trial):
    lab.assert_references_agree(OPERATION, OPERATION.case(5, 9, 300), range(2, 44), trial)


def answer(given, probs=1, target=1):
    x, hot = given["logits"], np.arange(50257) == given["targets"][:, None]
    total = np.exp(x).sum(1, keepdims=True)
    gradient = (probs * np.exp(x) / total - target * hot) * given["dlosses"][:, None]
    return {"logits": gradient, "losses": np.log(total[:, 0]) - target * x[hot]}


def verdict(cpu, make, dtype="bf16"):
    return cpu.verdict_on(OPERATION, OPERATION.case(1, 4, 50257, dtype=dtype), make)


@pytest.mark.parametrize("dtype", ["bf16", "fp16", "fp32"])
def test_the_checker_passes_a_right_result_and_no_dropped_term(cpu, dtype):
    assert verdict(cpu, answer, dtype).reason == ""
    assert "logits[" in verdict(cpu, lambda given: answer(given, probs=0), dtype).reason
    assert verdict(cpu, lambda given: answer(given, target=0), dtype).reason


@pytest.mark.parametrize("fault", FAULTS)
def test_the_checker_rejects_a_spoiled_gradient(cpu, fault):
    assert verdict(cpu, lambda g: answer(g) | {"logits": FAULTS[fault](answer(g)["logits"])}).reason


def test_the_checker_rejects_a_loss_that_is_slightly_off(cpu):
    assert (
        "losses["
        in verdict(cpu, lambda g: answer(g) | {"losses": answer(g)["losses"] + 1e-3}).reason
    )


def test_a_fast_variant_runs_on_sm_80(cpu):
    ampere = replace(cpu.card, name="A card", arch="sm_80", shared_bytes_per_block=163 << 10)
    variant, case = all_variants(OPERATION)["row_in_shared"], OPERATION.case(8, 1024, 128256)
    for params in parameter_sets(variant):
        assert variant.objection(ampere, case.options, params) == ""
        require_fit(variant.program(case, params, ampere), ampere)
    defines = macros(OPERATION.options, case.options)
    build = cpu.build(variant.source, defines=defines, arch="sm_80", executor="")
    assert cpu.result(build)["status"] == "ok"


SMOOTH_AND_CAPPED = {"label_smoothing": 0.1, "softcap": 3.0, "gradient": "separate"}
ONLY_THE_LOSS = {"label_smoothing": 0.25, "gradient": "none", "target_dtype": "i32"}


@pytest.mark.parametrize("options", [SMOOTH_AND_CAPPED, ONLY_THE_LOSS])
@pytest.mark.slow
def test_smoothing_a_cap_and_where_the_gradient_goes(lab, options):
    operation = load_operation("cross_entropy")
    sweeps = {"three_passes": {}, "row_in_shared": {}, "row_in_cluster": {"cluster": [1, 2]}}
    for variant, sweep in sweeps.items():
        assert lab.decisions(
            operation, [(3, 4, 5), (3, 7, 683)], sweep or {"block_size": 128}, options, variant
        )
    lab.assert_references_agree(operation, operation.case(2, 5, 300, **options), range(3, 9))
