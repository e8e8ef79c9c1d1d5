from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ridgepoint.catalog.floors import all_variants
from ridgepoint.catalog.loading import load_operation
from ridgepoint.spec.buffers import EXACT, EXTREME, REAL
from ridgepoint.spec.parameters import macros
from support.faults import FAULTS
from support.lab import RIGHT, around, choices

OPERATION = load_operation("cross_entropy_backward")
KERNELS = ["thread_per_element", "grid_stride", "flat_vectors"]
FULL_DEPTH = OPERATION.case(1, 4, 50257)


def test_the_default_sweep_is_right_at_the_edge_shapes(lab):
    assert lab.assert_right_at_the_edges(OPERATION) == {*KERNELS, "floor_update"}


@settings(max_examples=25)
@given(
    shape=st.tuples(st.integers(1, 3), around(2, 5), around(2, 4, 128, 1024)),
    params=choices(block_size=[1, 32, 96], pieces=[1, 2, 4]),
    seed=st.integers(0, 1000),
)
def test_the_tuned_kernel_around_its_boundaries(lab, shape, params, seed):
    assert lab.outcomes(shape, "flat_vectors", params, seed, operation=OPERATION) == RIGHT


@pytest.mark.parametrize("variant", KERNELS)
def test_it_accumulates_and_a_target_out_of_range_marks_no_column(lab, variant):
    given = {"dlogits": np.full((5, 3), 10), "probs": np.full((5, 3), 0.25), "dlosses": [4] * 5}
    given["targets"] = [0, 2, 3, -1, 2**32 + 1]
    found = lab.run(OPERATION, OPERATION.case(1, 5, 3), variant, given)["dlogits"]
    assert found.tolist() == [[7, 11, 11], [11, 11, 7], *[[11, 11, 11]] * 3]


@pytest.mark.gpu
@pytest.mark.parametrize("variant", KERNELS)
def test_more_than_two_to_the_31_elements(gpu, variant):
    assert (
        gpu.outcomes((2, 4100, 262143), variant, {"block_size": 256}, operation=OPERATION) == RIGHT
    )


@pytest.mark.parametrize("trial", [REAL, EXACT, EXTREME])
def test_the_device_reference_agrees_with_numpy(lab, trial):
    lab.assert_references_agree(OPERATION, OPERATION.case(3, 7, 45), range(2, 20), trial)


def answer(given, start=1, probs=1, target=1):
    hot = (np.arange(given["probs"].shape[1]) == given["targets"][:, None]).astype(np.float32)
    terms = probs * given["probs"] - target * hot
    return start * given["dlogits"] + terms * given["dlosses"][:, None]


def verdict(cpu, make):
    return cpu.verdict_on(OPERATION, FULL_DEPTH, lambda given: {"dlogits": make(given)})


def test_the_checker_passes_a_right_result(cpu):
    assert verdict(cpu, answer).reason == ""


@pytest.mark.parametrize("term", ["start", "probs", "target"])
def test_the_checker_rejects_a_dropped_term(cpu, term):
    assert verdict(cpu, lambda given: answer(given, **{term: 0})).error_over_bound > 1000


@pytest.mark.parametrize("fault", FAULTS)
def test_the_checker_rejects_a_spoiled_result(cpu, fault):
    assert verdict(cpu, lambda given: FAULTS[fault](answer(given))).reason


def test_the_matrix_crosses_the_bus_three_times():
    assert OPERATION.useful_bytes(OPERATION.case(2, 3, 10)) == 12 * 60 + (8 + 4) * 6


def test_the_fast_variant_compiles_for_sm_80(cpu):
    ampere = replace(cpu.card, name="A card", arch="sm_80")
    assert all_variants(OPERATION)["flat_vectors"].objection(ampere, {}, {}) == ""
    defines = macros(OPERATION.options, OPERATION.case(1, 1, 1).options)
    build = cpu.build(
        "cross_entropy_backward/flat_vectors.cu", defines=defines, arch="sm_80", executor=""
    )
    assert cpu.result(build)["status"] == "ok"
