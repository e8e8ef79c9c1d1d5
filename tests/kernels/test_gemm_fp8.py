import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from ridgepoint.catalog.floors import all_variants, variants_at
from ridgepoint.errors import Unsupported
from ridgepoint.plan.space import parameter_sets
from ridgepoint.spec.card import CPU
from ridgepoint.spec.launch import require_fit
from support.lab import GEMM, RIGHT, around, choices, experiment, gemm_case

KERNELS = [
    name
    for name, variant in variants_at(GEMM, gemm_case(1, 1, 1)).items()
    if variant.kind != "peer"
]


OPTIONS = [
    {},
    {"scaling": "block", "x_dtype": "e5m2", "out_dtype": "fp16"},
    {"scaling": "row", "w_dtype": "e5m2", "out_dtype": "e4m3"},
]
each_option_set = pytest.mark.parametrize("options", OPTIONS, ids=["tensor", "block", "row"])


@pytest.mark.slow
def test_the_default_sweep_is_right_at_the_edge_shapes(lab):
    assert lab.assert_right_at_the_edges(GEMM) == set(KERNELS)


CLUSTERS = ["1x1", "1x2", "2x1", "2x2", "1x4"]
MEETINGS = {"reduction": ["deterministic", "atomic"], "counters": ["self_resetting", "memset"]}


@settings(max_examples=70)
@given(
    shape=st.tuples(
        around(1, 16, 32, 64, 128, 256),
        around(16, 64, 128, 256, 448, step=16),
        around(16, 128, 384, 1024, 4224, step=16),
    ).filter(lambda shape: math.prod(shape) <= 1 << 24),
    tile=choices(tile_m=[16, 32, 64], tile_n=["auto", 16, 48, 64, 112, 128])
    | choices(tile_m=["auto", 128, 256])
    | choices(tile_m=[128], tile_n=[64, 96, 144, 160, 192]),
    ring=choices(
        weights=["row_major", "packed"],
        stages=[1, 2, 3, "auto"],
        in_flight=[1, 2, "auto"],
        group_m=[1, 2, 8],
        head_start=[0, 2, 9],
    ),
    schedule=choices(schedule=["auto", "data_parallel"], cluster=CLUSTERS)
    | choices(splits=[2, 3, 8], exchange=["cluster"])
    | choices(splits=[2, 3, 9], exchange=["workspace"], cluster=CLUSTERS, **MEETINGS)
    | choices(
        schedule=["stream_k"], stream_waves=[0, 1], blocks=[3, 4, 11], cluster=CLUSTERS, **MEETINGS
    ),
    seed=st.integers(0, 1000),
)
@pytest.mark.parametrize(
    "options",
    [OPTIONS[0], *(pytest.param(each, marks=pytest.mark.slow) for each in OPTIONS[1:])],
    ids=["tensor", "block", "row"],
)
def test_the_tuned_kernel_around_its_boundaries(lab, options, shape, tile, ring, schedule, seed):
    found = lab.outcomes(shape, "tma_wgmma", tile | ring | schedule, seed, options)
    assume({status for status, _ in found} != {"skipped"})
    assert found == RIGHT


@settings(max_examples=6)
@given(
    shape=st.tuples(around(1, 8, 16), around(1, 32, 128), around(16, 64, 512, step=16)),
    seed=st.integers(0, 1000),
)
@pytest.mark.parametrize("variant", [name for name in KERNELS if name != "tma_wgmma"])
@each_option_set
def test_the_other_kernels_around_their_boundaries(lab, options, variant, shape, seed):
    assert lab.outcomes(shape, variant, {"nvcc_flags": ""}, seed, options) == RIGHT


@pytest.mark.gpu
@pytest.mark.parametrize(
    "shape", [(1, 16, 65536), (300, 20000, 528), (17000, 32, 144), (7, 4096, 14336)]
)
@each_option_set
def test_large_shapes(gpu, options, shape):
    params = {"weights": ["row_major", "packed"], "schedule": ["auto", "stream_k"]}
    assert gpu.outcomes(shape, "tma_wgmma", params, options=options) == RIGHT


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(1, 16, 16), (17, 144, 144), (64, 512, 4096), (16, 256, 16384)])
def test_cublaslt_meets_the_same_bounds(gpu, shape):
    (check,) = (
        gpu.plan(experiment(shape, variants={"naive": {"block_size": 64}})).experiments[0].checks
    )
    peers = [row for row in gpu.check(check) if row["variant"] == "cublaslt"]
    assert {(row["status"], row["reason"]) for row in peers} == {("ok", "")}
    assert {row["accuracy"] for row in peers} == {"standard", "fast"}


@each_option_set
def test_the_device_reference_agrees_with_numpy(lab, options):
    lab.assert_references_agree(GEMM, gemm_case(5, 131, 333, **options), range(2, 5))


@pytest.mark.parametrize(
    ("variant", "shape", "params", "reason"),
    [
        ("mma_sync", (1, 16, 24), {}, "K to be a multiple of 16"),
        ("tma_wgmma", (128, 256, 16), {"tile_m": 128, "tile_n": 256}, "the larger tiles are"),
        ("tma_wgmma", (64, 512, 16), {"stages": 15, "tile_n": 128}, "bytes of shared memory"),
        ("tma_wgmma", (1, 16, 256), {"splits": 3}, "too few steps"),
        ("tma_wgmma", (1, 16, 4096), {"splits": 9, "exchange": "cluster"}, "at most 8"),
        ("tma_wgmma", (1, 16, 4096), {"splits": 2, "schedule": "stream_k"}, "need the schedule"),
        ("naive", (1, 1, 1), {"block_size": 2048}, "2048 threads"),
        ("warp_per_row", (1, 1, 16), {"block_size": 48}, "multiple of 32"),
    ],
)
def test_what_cannot_run_says_why(variant, shape, params, reason):
    chosen = all_variants(GEMM)[variant]
    with pytest.raises(Unsupported, match=reason):
        program = chosen.program(
            gemm_case(*shape), parameter_sets(chosen, [{n: [v] for n, v in params.items()}])[0], CPU
        )
        require_fit(program, CPU)


def test_useful_bytes_count_each_operand_once():
    case = gemm_case(16, 14336, 4096)
    assert GEMM.useful_bytes(case) == 14336 * 4096 + 16 * 4096 + 2 * 16 * 14336 + 8
    assert GEMM.flops(case) == 2 * 16 * 14336 * 4096


def test_block_scales_lie_as_the_docs_say():
    """x's are [K block][M] and the weights' [N block][K block], rows padded to four."""
    x_scale, w_scale = np.full((2, 4), np.nan), np.full((2, 4), np.nan)
    x_scale[:, :2], w_scale[:, :2] = [[1, 2], [3, 4]], [[10, 100], [1000, 10000]]
    inputs = {
        "x": np.ones((2, 130)),
        "w": np.ones((129, 130)),
        "x_scale": x_scale,
        "w_scale": w_scale,
    }
    y, _ = GEMM.reference(gemm_case(2, 129, 130), inputs, range(2))["y"]
    assert y[0, 0] == 128 * 1 * 10 + 2 * 3 * 100 and y[1, 128] == 128 * 2 * 1000 + 2 * 4 * 10000


def test_an_absent_peer_says_how_to_install_it():
    peer, hopper = all_variants(GEMM)["deepgemm"], replace(CPU, name="A card")
    absent = replace(peer, package=replace(peer.package, name="no-such-package"))
    assert "pip install" in absent.objection(
        hopper, gemm_case(1, 1, 1, scaling="block").options, {}
    )
    assert "block-scaled" in absent.objection(hopper, gemm_case(1, 1, 1).options, {})
