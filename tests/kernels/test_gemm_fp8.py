from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ridgepoint.errors import Unsupported
from ridgepoint.measure.judge import Judge
from ridgepoint.plan.card import CPU
from ridgepoint.plan.floor import all_variants
from ridgepoint.plan.launch import require_fit
from ridgepoint.plan.sweep import parameter_sets
from support.lab import GEMM, experiment, gemm_case

KERNELS = [name for name, variant in all_variants(GEMM).items() if variant.source]


def assert_right(lab, shape, variant, params, seed=0):
    (jobs,) = lab.plan(experiment(shape, variants={variant: params}), seed=seed).experiments
    (check,) = jobs.checks
    only = tuple(candidate for candidate in check.candidates if candidate.variant == variant)
    device = lab.cpu(seed) if lab.card.is_cpu else lab.device
    rows = lab.check(replace(check, candidates=only), device)
    assert rows and {(row["status"], row["reason"]) for row in rows} == {("ok", "")}


def around(*boundaries, step=1):
    values = {value + step * d for value in boundaries for d in (-1, 0, 1)}
    return st.sampled_from(sorted(value for value in values if value > 0))


def test_the_default_sweep_is_right_at_the_edge_shapes(lab):
    rows = lab.check(lab.plan(experiment()).experiments[0].edge_check)
    assert [row for row in rows if row["status"] not in ("ok", "skipped")] == []
    assert {row["variant"] for row in rows if row["status"] == "ok"} == set(KERNELS)
    assert all(row["reason"].startswith("needs ") for row in rows if row["status"] == "skipped")


@settings(max_examples=60)
@given(
    shape=st.tuples(
        around(1, 16, 32, 64, 128),
        around(16, 64, 128, 256, step=16),
        around(16, 128, 256, 384, step=16),
    ),
    params=st.fixed_dictionaries(
        {
            "weights": st.sampled_from(["row_major", "packed"]),
            "stages": st.integers(1, 5),
            "tile_m": st.sampled_from(["auto", 16, 32, 64, 128]),
            "tile_n": st.sampled_from(["auto", 16, 48, 64, 80, 112, 128]),
        }
    ),
    seed=st.integers(0, 1000),
)
def test_the_tuned_kernel_around_tile_and_stage_boundaries(lab, shape, params, seed):
    assert_right(lab, shape, "tma_wgmma", params, seed)


@settings(max_examples=8)
@given(
    shape=st.tuples(around(1, 8, 16), around(1, 32, 64), around(16, 64, 512, step=16)),
    seed=st.integers(0, 1000),
)
@pytest.mark.parametrize("variant", [name for name in KERNELS if name != "tma_wgmma"])
def test_the_other_kernels_around_their_boundaries(lab, variant, shape, seed):
    assert_right(lab, shape, variant, {"nvcc_flags": ""}, seed)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "shape", [(1, 16, 65536), (300, 20000, 528), (17000, 32, 144), (7, 4096, 14336)]
)
def test_large_shapes(gpu, shape):
    assert_right(gpu, shape, "tma_wgmma", {"weights": ["row_major", "packed"]})


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(1, 16, 16), (17, 144, 144), (64, 512, 4096), (16, 256, 16384)])
def test_cublaslt_meets_the_same_bounds(gpu, shape):
    (check,) = (
        gpu.plan(experiment(shape, variants={"naive": {"block_size": 64}})).experiments[0].checks
    )
    peers = [row for row in gpu.check(check) if row["kind"] == "peer"]
    assert {(row["status"], row["reason"]) for row in peers} == {("ok", "")}
    assert {row["accuracy"] for row in peers} == {"standard", "fast"}


def test_the_device_reference_agrees_with_numpy(lab):
    case = gemm_case(5, 19, 333)
    with closing(lab.bench(GEMM.operands(case))) as bench:
        judge = Judge(bench, GEMM, case, None, seed=0)
        on_device = judge.on_device(0, range(2, 5), lab.build("gemm_fp8/reference.cu"))["y"]
        on_host = judge.on_host(0, range(2, 5))["y"]
    assert np.abs(on_host[0]).max() > 1
    np.testing.assert_allclose(on_device, on_host, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize(
    ("variant", "shape", "params", "reason"),
    [
        ("tma_wgmma", (1, 24, 16), {}, "N to be a multiple of 16"),
        ("tma_wgmma", (1, 16, 24), {}, "K to be a multiple of 16"),
        ("tma_wgmma", (64, 512, 16), {"stages": 12, "tile_n": 128}, "bytes of shared memory"),
        ("naive", (1, 1, 1), {"block_size": 2048}, "2048 threads"),
        ("warp_per_row", (1, 1, 16), {"block_size": 48}, "multiple of 32"),
    ],
)
def test_what_cannot_run_says_why(variant, shape, params, reason):
    chosen = all_variants(GEMM)[variant]
    with pytest.raises(Unsupported, match=reason):
        program = chosen.program(gemm_case(*shape), parameter_sets(chosen)[0] | params, CPU)
        require_fit(program, CPU)


def test_useful_bytes_count_each_operand_once():
    case = gemm_case(16, 14336, 4096)
    assert GEMM.useful_bytes(case) == 14336 * 4096 + 16 * 4096 + 2 * 16 * 14336 + 8
    assert GEMM.flops(case) == 2 * 16 * 14336 * 4096
