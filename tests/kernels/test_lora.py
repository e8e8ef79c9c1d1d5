import math

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from ridgepoint.catalog.loading import load_operation
from support.faults import FAULTS
from support.lab import RIGHT, WEAK, around, choices, experiment

LORA = load_operation("lora")
PLAIN = ["naive", "separate", "fused_fma"]
FP32_NN = {"dtype": "fp32", "layout": "nn"}
CLUSTERS = ["1x1", "1x2", "2x1"]


@pytest.mark.slow
def test_the_default_sweep_is_right_at_the_edge_shapes(lab):
    assert lab.assert_right_at_the_edges(LORA) == {
        *PLAIN,
        "fused_wgmma",
        "floor_vector",
        "floor_bulk",
    }


@settings(max_examples=45)
@given(
    shape=st.tuples(
        around(1, 16, 64, 128),
        around(8, 64, 128, 256, step=8),
        around(8, 64, 192, 576, step=8),
        st.sampled_from([1, 2, 7, 8, 16, 17, 48, 64, 72, 127, 128]),
    ).filter(lambda s: math.prod(s[:3]) + s[0] * s[3] * (s[1] + s[2]) <= 1 << 23),
    tile=choices(tile_m=[16, 32, 64], tile_n=["auto", 16, 48, 112, 128])
    | choices(tile_m=[128], tile_n=[128, 256]),
    ring=choices(weights=["row_major", "packed"], stages=[2, 3, "auto"], head_start=[0, 2]),
    schedule=choices(schedule=["auto", "data_parallel"], cluster=CLUSTERS)
    | choices(splits=[2, 3], exchange=["cluster", "workspace"])
    | choices(schedule=["stream_k"], blocks=[3, 5], reduction=["deterministic", "atomic"]),
    alpha=st.sampled_from([1, -0.5, 0.3]),
    seed=st.integers(0, 1000),
)
@pytest.mark.parametrize("options", [{}, {"dtype": "fp16", "layout": "nn"}], ids=["nt", "nn"])
@pytest.mark.slow
def test_the_tuned_kernel_around_its_boundaries(
    lab, options, shape, tile, ring, schedule, alpha, seed
):
    params = tile | ring | schedule | ({"weights": "packed"} if options else {})
    found = lab.outcomes(shape, "fused_wgmma", params, seed, options | {"alpha": alpha}, LORA)
    assume({status for status, _ in found} != {"skipped"})
    assert found == RIGHT


@settings(max_examples=10)
@given(
    shape=st.tuples(around(2, 16), around(16, 32), around(2, 32, 256), around(2, 32, 127)),
    alpha=st.sampled_from([2, 0.3]),
    seed=st.integers(0, 1000),
)
@pytest.mark.parametrize("variant", PLAIN)
@pytest.mark.parametrize("options", [{}, FP32_NN], ids=["nt", "nn"])
def test_the_other_kernels_around_their_boundaries(lab, options, variant, shape, alpha, seed):
    assume(variant != "naive" or math.prod(shape) < 1 << 21)
    params = {"nvcc_flags": ""}
    assert lab.outcomes(shape, variant, params, seed, options | {"alpha": alpha}, LORA) == RIGHT


def test_fp32_may_round_a_sum_over_far_more_ranks_than_k(lab):
    options = FP32_NN | {"alpha": 2}
    assert lab.outcomes((1, 33, 1, 126), "separate", None, 157, options, LORA) == RIGHT


@pytest.mark.parametrize("rank", [1, 16, 128])
def test_a_small_m_takes_one_launch_at_any_rank(cpu, rank):
    program, _ = cpu.program("fused_wgmma", LORA.case(64, 4096, 4096, rank), LORA)
    assert len(program.steps) == 1 and not program.prepare


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(1, 8, 65536, 3), (300, 20000, 520, 128), (7, 4096, 14336, 100)])
@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
def test_large_shapes(gpu, dtype, shape):
    params = {"weights": ["row_major", "packed"], "schedule": ["auto", "stream_k"]}
    assert gpu.outcomes(shape, "fused_wgmma", params, 0, {"dtype": dtype}, LORA) == RIGHT


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(3, 37, 53, 5), (64, 512, 1024, 16)])
@pytest.mark.parametrize("options", [{"alpha": 0.3}, FP32_NN, {"dtype": "fp16", "layout": "nn"}])
def test_cublaslt_meets_the_same_bounds(gpu, options, shape):
    (check,) = (
        gpu.plan(experiment(shape, LORA, variants=["separate"], options=options))
        .experiments[0]
        .checks
    )
    rows = [row for row in gpu.check(check) if row["variant"].startswith("cublaslt")]
    assert {(r["status"], r["reason"]) for r in rows} == (WEAK if "alpha" in options else RIGHT)
    assert len({row["variant"] for row in rows}) == 4


@pytest.mark.parametrize("options", [{"alpha": -0.3}, FP32_NN])
def test_the_device_reference_agrees_with_numpy(lab, options):
    lab.assert_references_agree(LORA, LORA.case(4, 530, 45, 19, **options), range(1, 3))


@pytest.mark.parametrize("layout", ["nn", "nt"])
def test_the_layouts_are_as_the_docs_say(layout):
    x, w, a, b = (
        np.array([[1, 2]]),
        np.array([[1, 2, 3], [4, 5, 6]]),
        np.array([[10], [20]]),
        np.array([[1, 0, 2]]),
    )
    stored = {name: m.T if layout == "nt" else m for name, m in {"w": w, "a": a, "b": b}.items()}
    case = LORA.case(1, 3, 2, 1, layout=layout, alpha=2)
    assert {o.name: o.shape for o in LORA.operands(case)[1:4]} == {
        n: m.shape for n, m in stored.items()
    }
    assert LORA.reference(case, stored | {"x": x}, range(1))["y"][0].tolist() == [[109, 12, 215]]


def test_only_useful_flops_count():
    assert LORA.flops(LORA.case(128, 64, 256, 32)) == 2 * 128 * (64 * 256 + 32 * 256 + 32 * 64)


def answer(given, terms=slice(None), ranks=slice(None), rounding=lambda values: values):
    x, w, a, b = (rounding(given[name]) for name in "xwab")
    return x[:, terms] @ w[:, terms].T + x @ a[ranks].T @ b[:, ranks].T


def verdict(cpu, make, dtype="bf16"):
    return cpu.verdict_on(LORA, LORA.case(8, 256, 4096, 16, dtype=dtype), lambda g: {"y": make(g)})


@pytest.mark.parametrize("dtype", ["bf16", "fp16", "fp32"])
def test_the_checker_passes_a_right_result_and_no_dropped_term(cpu, dtype):
    assert verdict(cpu, answer, dtype).reason == ""
    assert verdict(cpu, lambda given: answer(given, terms=slice(1, None)), dtype).reason
    assert verdict(cpu, lambda given: answer(given, ranks=slice(1, None)), dtype).reason


@pytest.mark.parametrize("fault", FAULTS)
def test_the_checker_rejects_a_spoiled_result(cpu, fault):
    assert verdict(cpu, lambda given: FAULTS[fault](answer(given))).reason


def test_tf32_does_not_pass_as_fp32(cpu):
    def to_tf32(values):
        return ((values.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)

    assert verdict(cpu, lambda given: answer(given, rounding=to_tf32), "fp32").reason
