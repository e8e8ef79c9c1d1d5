"""gemm_w4: its kernels, and what its check can see."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from ridgepoint.catalog.loading import load_operation
from ridgepoint.device.base import DeviceFault
from ridgepoint.errors import Unsupported
from support.lab import RIGHT, around, choices, experiment
from support.mutants import mutant
from support.scale import outcomes

W4 = load_operation("gemm_w4")
OPTIONS = {
    "plain": {},
    "all": {
        "dtype": "fp16",
        "group": 32,
        "zero_points": True,
        "has_bias": True,
        "has_residual": True,
    },
    "gated": {"group": 64, "zero_points": True, "activation": "swiglu", "has_bias": True},
}


def option_sets(**marks):
    sets = [pytest.param(OPTIONS[name], id=name, marks=mark) for name, mark in marks.items()]
    return pytest.mark.parametrize("options", sets)


def test_the_reference_follows_the_definition():
    inputs = {"x": np.ones((1, 34)), "w": np.full((1, 34), 15), "scales": np.array([[1, 100]])}
    y, _ = W4.reference(W4.case(1, 1, 34, group=32), inputs, range(1))["y"]
    assert y == 32 * 7 + 2 * 700
    inputs["zeros"] = np.array([[0, 14]], np.uint8)
    y, _ = W4.reference(W4.case(1, 1, 34, group=32, zero_points=True), inputs, range(1))["y"]
    assert y == 32 * 15 + 2 * 100


def test_useful_bytes_count_the_scales_and_the_zero_points():
    plain = 14336 * 2048 + 2 * 14336 * 32 + 2 * 16 * (4096 + 14336)
    assert W4.useful_bytes(W4.case(16, 14336, 4096)) == plain
    assert W4.useful_bytes(W4.case(16, 14336, 4096, zero_points=True)) == plain + 14336 * 32


def test_pytorchs_kernel_runs_where_it_can_and_gets_the_same_weights(cpu):
    torch = pytest.importorskip("torch")
    from ridgepoint_kernels.gemm_w4.int4pack import scales_and_offsets

    (peer,) = (variant for variant in W4.variants if variant.name == "int4pack")
    assert peer.program(W4.case(1, 16, 128), {}, cpu.card).is_prepared
    with pytest.raises(Unsupported, match="needs dtype"):
        peer.program(W4.case(1, 16, 128, dtype="fp16"), {}, cpu.card)
    torch.manual_seed(0)
    w, zeros = (torch.randint(16, (16, width), dtype=torch.int32) for width in (64, 2))
    x, scales = torch.randn(3, 64), torch.rand(16, 2)
    packed = torch._convert_weight_to_int4pack_for_cpu(w, 1)
    found = torch._weight_int4pack_mm_for_cpu(x, packed, 32, scales_and_offsets(scales, zeros))
    inputs = {"x": x.numpy(), "w": w.numpy(), "scales": scales.numpy(), "zeros": zeros.numpy()}
    wanted, _ = W4.reference(W4.case(3, 16, 64, group=32), inputs, range(3))["y"]
    np.testing.assert_allclose(found, wanted, atol=1e-3)


def test_the_references_agree(lab):
    lab.assert_references_agree(W4, W4.case(5, 19, 166, **OPTIONS["gated"]), range(2, 5))


@option_sets(plain=pytest.mark.slow, all=pytest.mark.system)
@pytest.mark.parametrize("variant", ["naive", "mma_sync"])
def test_the_steps_of_the_ladder(lab, options, variant):
    assert lab.decisions(W4, [(1, 1, 32), (19, 37, 416)], {"block_size": 64}, options, variant)


@settings(max_examples=25)
@given(
    shape=st.tuples(
        around(1, 16, 32, 64, 96, 128), around(8, 64, 136), around(32, 128, 640, step=2)
    ),
    tile=choices(tile_m=["auto", 16, 32, 64, 80, 96, 128, 160], tile_n=["auto", 16, 48, 96, 128]),
    ring=choices(
        stages=[2, 3, "auto"],
        blocks_per_sm=["auto", 1],
        in_flight=[1, "auto"],
        head_start=[0, 2, 9],
    ),
    schedule=choices(schedule=["data_parallel"], cluster=["1x1", "1x2", "2x1", "2x2"])
    | choices(splits=[2, 3], exchange=["cluster", "workspace"])
    | choices(schedule=["stream_k"], blocks=[3, 11], reduction=["deterministic", "atomic"]),
    seed=st.integers(0, 1000),
)
@option_sets(plain=pytest.mark.slow, all=pytest.mark.slow, gated=pytest.mark.system)
def test_the_tuned_kernel_around_its_boundaries(lab, options, shape, tile, ring, schedule, seed):
    found = lab.outcomes(shape, "tma_wgmma", tile | ring | schedule, seed, options, W4)
    assume({status for status, _ in found} != {"skipped"})
    assert found == RIGHT


@pytest.mark.system
def test_the_default_sweep_is_right_at_the_edge_shapes(lab):
    assert lab.assert_right_at_the_edges(W4) >= {"naive", "mma_sync", "tma_wgmma"}


@pytest.mark.system
@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("if (box == 1 && !kScalesSums) ptx", "if (false) ptx", "changes the registers"),
        ("0x00F000F0 : 0x000F000F", "0x00F000F0 : 0x000F0007", "out of bound"),
        ("decoders[(64 * box + 16 * slice) / kGroup]", "decoders[0]", "out of bound"),
    ],
    ids=["a dropped wait", "a lost bit", "one scale for a step"],
)
def test_a_planted_bug_is_caught(cpu, write, old, new, said):
    write("mine.cu", mutant("gemm_w4/tma_wgmma.cu", (old, new)))
    keys = {
        "kernels": {"mine": {"source": "mine.cu", "like": "tma_wgmma"}},
        "variants": {"mine": {"tile_m": 16, "splits": 1}},
        "options": {"group": 64},
    }
    try:
        found = outcomes(cpu.rows_of(experiment((3, 24, 512), W4, **keys)))["mine"]
    except DeviceFault as fault:
        found = str(fault)
    assert said in found


@pytest.mark.gpu
@option_sets(plain=(), all=())
@pytest.mark.parametrize("shape", [(1, 14336, 4096), (64, 4096, 14336), (200, 3584, 3584)])
def test_kernels_and_peers_at_the_sizes_of_models(gpu, options, shape):
    options = options | {"has_residual": False}
    planned = experiment(shape, W4, variants={"mma_sync": {}, "tma_wgmma": {}}, options=options)
    rows = gpu.check(*gpu.plan(planned).experiments[0].checks)
    assert [r for r in rows if r["status"] not in ("ok", "skipped") or r.get("flags")] == []
    assert {r["variant"] for r in rows if r["status"] == "ok"} >= {"mma_sync", "tma_wgmma"}
