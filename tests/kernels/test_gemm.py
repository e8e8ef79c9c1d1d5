import math

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from ridgepoint.catalog.loading import load_operation
from support.faults import FAULTS
from support.lab import RIGHT, around, choices, experiment

GEMM = load_operation("gemm")
LAYOUTS = ["nt", "nn", "tn", "tt"]


@pytest.mark.parametrize(
    "layout", ["nt", *(pytest.param(layout, marks=pytest.mark.gpu) for layout in LAYOUTS[1:])]
)
@pytest.mark.slow
def test_the_default_sweep_is_right_at_the_edge_shapes(lab, layout):
    ran = lab.assert_right_at_the_edges(GEMM, options={"layout": layout})
    assert ran - {"floor_vector", "floor_bulk"} == {"naive", "tma_wgmma"}


@pytest.mark.parametrize("layout", LAYOUTS[1:])
def test_the_naive_kernel_takes_every_layout(lab, layout):
    assert lab.decisions(GEMM, [(3, 37, 53, 2)], {}, {"layout": layout}, "naive")


@settings(max_examples=40)
@given(
    rows=st.tuples(around(1, 16, 64, 128, 256), st.just(1))
    | st.tuples(st.sampled_from([16, 24, 64, 130, 256]), st.sampled_from([2, 3])),
    n=around(8, 64, 192, 256, step=8),
    k=around(8, 64, 192, step=8),
    tile=choices(tile_m=[16, 32, 64], tile_n=["auto", 16, 112])
    | choices(tile_m=[128], tile_n=[64, 128, 192, 256]),
    ring=choices(weights=["row_major", "row_major", "packed"], stages=[2, "auto"]),
    schedule=choices(schedule=["auto", "data_parallel"], cluster=["1x1", "1x2", "2x1"])
    | choices(splits=[2], exchange=["cluster", "workspace"])
    | choices(schedule=["stream_k"], blocks=[3, 5]),
    seed=st.integers(0, 1000),
)
@pytest.mark.slow
def test_the_tuned_kernel_around_its_boundaries(lab, rows, n, k, tile, ring, schedule, seed):
    assume(math.prod(shape := (rows[0], n, k, rows[1])) <= 1 << 23)
    found = lab.outcomes(shape, "tma_wgmma", tile | ring | schedule, seed, {"dtype": "bf16"}, GEMM)
    assume({status for status, _ in found} != {"skipped"})
    assert found == RIGHT


@pytest.mark.parametrize(
    ("n", "k", "schedule"),
    [
        (520, 72, {"schedule": "data_parallel"}),
        (264, 456, {"schedule": "stream_k", "stream_waves": 1}),
    ],
)
@pytest.mark.slow
def test_ragged_tiles_leave_while_the_next_is_multiplied(lab, n, k, schedule):
    """With fewer steps than a tile has strips, and with more."""
    params = {"tile_m": 128, "tile_n": [64, 192, 256], "cluster": "1x1", "blocks": 3} | schedule
    assert lab.outcomes((137, n, k, 1), "tma_wgmma", params, operation=GEMM) == RIGHT


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(3, 37, 53, 1), (256, 64, 520, 5), (128, 128, 32768, 1)])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_way_into_cublas_meets_the_bound(gpu, layout, shape):
    peers = dict.fromkeys(("cublas", "cublas_autotune", "cublas_old_ids", "cublaslt"))
    peers["cublaslt_search"] = {"seconds": 1}
    planned = experiment(shape, GEMM, options={"layout": layout}, peers=peers)
    rows = gpu.check(gpu.plan(planned).experiments[0].checks[0])
    assert {row["status"] for row in rows} <= {"ok", "skipped"}
    assert {row["variant"] for row in rows if row["status"] == "ok"} > peers.keys()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_device_reference_agrees_with_numpy(lab, layout):
    lab.assert_references_agree(GEMM, GEMM.case(7, 35, 19, 3, layout=layout), range(5, 16))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_layouts_are_as_the_docs_say(layout):
    x, w = np.arange(12).reshape(2, 2, 3), np.arange(24).reshape(2, 3, 4)
    stored = {
        name: np.vstack(m.mT if letter == "t" else m)
        for name, m, letter in zip("xw", (x, w), layout, strict=True)
    }
    case = GEMM.case(2, 4, 3, 2, layout=layout)
    assert [o.shape for o in GEMM.operands(case)] == [stored["x"].shape, stored["w"].shape, (4, 4)]
    assert (GEMM.reference(case, stored, range(4))["y"][0] == np.vstack(x @ w)).all()


def verdict(cpu, make, dtype="bf16"):
    case = GEMM.case(8, 256, 4096, 1, dtype=dtype)
    return cpu.verdict_on(GEMM, case, lambda given: {"y": make(given["x"], given["w"])}).reason


@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
def test_the_checker_passes_a_right_result_and_no_dropped_term(cpu, dtype):
    assert verdict(cpu, lambda x, w: x @ w.T, dtype) == ""
    assert verdict(cpu, lambda x, w: x[:, 1:] @ w[:, 1:].T, dtype)


def test_sums_in_16_bits_do_not_pass(cpu):
    def in_fp16(x, w):
        parts = (x[:, k : k + 16] @ w[:, k : k + 16].T for k in range(0, 4096, 16))
        return sum(part.astype(np.float16) for part in parts)

    assert verdict(cpu, in_fp16, "fp16")


@pytest.mark.parametrize("fault", FAULTS)
def test_the_checker_rejects_a_spoiled_result(cpu, fault):
    assert verdict(cpu, lambda x, w: FAULTS[fault](x @ w.T))
