"""mlp_fp8: its kernels, its peers' wiring, and what its check can see."""

from contextlib import closing
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from ridgepoint.catalog.floors import all_variants
from ridgepoint.catalog.loading import load_operation
from ridgepoint.measure.checking.blind_spots import weakness_of
from ridgepoint.measure.checking.judge import Judge
from ridgepoint.measure.programs import counts_as_prepared
from ridgepoint.spec.arguments import Pointer
from ridgepoint.spec.buffers import REAL
from ridgepoint.spec.card import Card
from ridgepoint.spec.launch import Program
from ridgepoint.store.jobs import Candidate
from support.lab import Lab, experiment
from support.peers import as_deepgemm, assert_right

MLP = load_operation("mlp_fp8")
_, UNROUNDED = MLP.trials(MLP.case(1, 1, 1))
each_scaling = pytest.mark.parametrize("scaling", ["tensor", "block"])


def test_the_reference_follows_the_definition():
    inputs = {
        "x": [[3, -4]],
        "gain": [2, 1],
        "w_gate_up": [[1, 0], [0, 1]],
        "gate_up_scale": [0.5],
        "w_down": [[1], [10]],
        "down_scale": [3],
    }
    arrays = {name: np.array(values, float) for name, values in inputs.items()}
    y, _ = MLP.reference(MLP.case(1, 2, 1, epsilon=0.5), arrays, range(1))["y"]
    gate, up = 3 / 13**0.5, -2 / 13**0.5
    inner = gate / (1 + np.exp(-gate)) * up
    assert y[0] == pytest.approx([3 + 3 * inner, -4 + 30 * inner])


@pytest.mark.parametrize("trial", [REAL, UNROUNDED], ids=["real", "unrounded"])
def test_the_references_agree(lab, trial):
    lab.assert_references_agree(MLP, MLP.case(4, 133, 1030, scaling="block"), range(2, 4), trial)


def test_the_plain_kernels_take_any_shape(lab):
    assert lab.decisions(MLP, [(1, 1, 1), (5, 137, 131)], {}, {"scaling": "block"}, "naive")


LOW = {"up_tile_m": 16, "down_tile_m": 16}
CUTS = [
    LOW | {"up_tile_n": 112, "up_splits": 2, "down_splits": 3, "weights": "packed"},
    LOW
    | {
        "up_schedule": "stream_k",
        "up_stream_waves": 1,
        "up_tile_n": 48,
        "up_blocks": 3,
        "down_tile_n": 64,
    },
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variant", "options"),
    [
        ("chain", {"scaling": "tensor"}),
        ("fused_chain", {"scaling": "block", "has_residual": False}),
    ],
)
def test_the_chains_with_split_tiles(lab, variant, options):
    found = " ".join(lab.decisions(MLP, [(19, 272, 400)], CUTS, options, variant))
    assert "split_k 2" in found and "split_k 3" in found and "stream_k" in found


@pytest.mark.parametrize("weights", ["row_major", "packed"])
def test_a_prefetch_stays_within_the_next_gemms_weights(weights):
    """The executor cannot see a prefetch, and the card may fault at one."""
    h100 = Card("NVIDIA H100 80GB HBM3", "sm_90a", 132, 50 << 20, 227 << 10, "")
    chain, random, totals = all_variants(MLP)["chain"], np.random.default_rng(0), []
    shapes = [
        (random.integers(1, 65), *16 * 2 ** random.uniform(0, 11, 2) // 16 * 16) for _ in range(60)
    ]
    for shape in [*shapes, *((m, 4096, 14336) for m in (16, 64, 300))]:
        case = MLP.case(*map(int, shape))
        program = chain.program(case, chain.defaults | {"weights": weights}, h100)
        sizes = {buffer.name: buffer.nbytes for buffer in (*MLP.buffers(case), *program.buffers)}
        both = [launch.arguments[0].prefetch for launch in program.steps[::2]]
        totals.append([round(each.pieces * each.bytes / 1e6) for each in both])
        for each, name in zip(both, ("up", "down"), strict=True):
            if each.pieces:
                assert name in each.weights.buffer and each.bytes % 16 == 0
                tiles, steps = np.divmod(np.arange(each.pieces) * each.apart, each.steps)
                starts = steps * each.step_bytes + tiles * each.tile_bytes
                assert len(set(starts)) == each.pieces
                assert starts.max() + each.bytes <= sizes[each.weights.buffer]
    assert totals[-3:] == [[3, 0], [3, 7], [0, 0]]


@pytest.mark.slow
def test_blocks_that_only_prefetch_write_nothing(lab):
    chain, case = all_variants(MLP)["chain"], MLP.case(3, 256, 1040)
    tiles = {"up_tile_m": 16, "down_tile_m": 16, "up_tile_n": 16, "down_tile_n": 16}
    tiles["down_prefetch_mb"] = 6
    assert chain.program(case, chain.defaults | tiles, lab.card).steps[2].grid[1] > 1
    assert lab.decisions(MLP, [(3, 256, 1040)], [tiles], {}, "chain")


@pytest.mark.system
@each_scaling
def test_the_default_sweep_is_right_at_the_edge_shapes(lab, scaling):
    ran = lab.assert_right_at_the_edges(MLP, options={"scaling": scaling})
    assert ran >= {"naive", "separate", "chain", "fused_chain", "floor_vector", "floor_bulk"}


@pytest.mark.gpu
@each_scaling
@pytest.mark.parametrize("shape", [(16, 4096, 14336), (300, 3584, 2048)])
def test_kernels_and_peers_at_the_sizes_of_models(gpu, scaling, shape):
    variants = {name: {"weights": ["row_major", "packed"]} for name in ("chain", "fused_chain")}
    planned = experiment(shape, MLP, variants=variants, options={"scaling": scaling})
    rows = gpu.check(*gpu.plan(planned).experiments[0].checks)
    assert [r for r in rows if r["status"] not in ("ok", "skipped") or r.get("flags")] == []
    assert {r["variant"] for r in rows if r["status"] == "ok"} >= variants.keys()


def quantised(values, group):
    """Through e4m3, with a scale for each `group` neighbours."""
    groups = values.reshape(-1, group or values.size)
    scales = np.maximum(np.abs(groups).max(1, keepdims=True), 1e-30) / 448
    rounded = (groups / scales).astype(ml_dtypes.float8_e4m3fn).astype(np.float32)
    return (rounded * scales).reshape(values.shape)


def in_bf16(values):
    return values.astype(ml_dtypes.bfloat16).astype(np.float32)


def computed(given, group=128, fault=""):
    """As a library would, rounding each stage to bf16. A lost step is lost in one tile alone."""
    x, gain = given["x"], given["gain"]
    squares = np.mean((x[:, :-128] if fault == "part of the squares" else x) ** 2, 1, keepdims=True)
    centred = x - x.mean(1, keepdims=True) if fault == "LayerNorm" else x
    with np.errstate(invalid="ignore"):
        normal = centred / np.sqrt(squares + (0 if fault == "no epsilon" else 1e-5))
    normal = quantised(in_bf16(normal if fault == "no gain" else normal * gain), group)
    w = given["w_gate_up"] * given["gate_up_scale"]
    w[128:256, 256:384] *= fault != "a step of gate and up"
    both = in_bf16(normal @ w.T)
    gate, up = both[:, ::2], both[:, 1::2]
    with np.errstate(over="ignore"):
        inner = quantised(in_bf16(gate / (1 + np.exp(-gate)) * up), group)
    w = given["w_down"] * given["down_scale"]
    w[:64, 1024:1152] *= fault != "a step of down"
    return in_bf16(inner @ w.T) + (0 if fault == "no residual" else x)


@pytest.fixture(scope="module")
def verdicts(cpu):
    """For an answer, what each trial says. K is as deep in down as in Llama 3 8B."""
    case = MLP.case(8, 512, 14336)
    with closing(cpu.bench(MLP.buffers(case))) as one, closing(cpu.bench(MLP.buffers(case))) as two:
        judges = [Judge(one, MLP, case, None, 0), Judge(two, MLP, case, None, 0, UNROUNDED)]
        assert weakness_of(judges) == ""
        inputs = [{n: v.astype(np.float32) for n, v in j.inputs().items()} for j in judges]

        def verdicts(**how):
            for judge, given in zip(judges, inputs, strict=True):
                y = computed(given, **how).astype(ml_dtypes.bfloat16)
                cpu.upload(judge.bench.operands["y"].view(0), y)
                yield judge.verdict(Candidate("", "own", {}, "", None), Program(()))

        yield verdicts


@pytest.mark.slow
@pytest.mark.parametrize("group", [128, 512, None], ids=["blocks", "longer", "tensor"])
def test_rounding_between_the_stages_passes_with_any_grouping(verdicts, group):
    real, unrounded = verdicts(group=group)
    assert real.reason == unrounded.reason == "" and real.error_over_bound > 0.3


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault",
    [
        "no residual",
        "no gain",
        "no epsilon",
        "LayerNorm",
        "part of the squares",
        "a step of gate and up",
        "a step of down",
    ],
)
def test_a_fault_is_caught(verdicts, fault):
    assert any(verdict.reason for verdict in verdicts(fault=fault))


@pytest.mark.parametrize("has_residual", [True, False])
@pytest.mark.parametrize(
    ("name", "scaling", "last_scales"),
    [
        ("cublaslt", "tensor", "glue"),
        ("cublaslt", "tensor", "epilogue"),
        ("cublaslt", "block", "epilogue"),
        ("cublaslt_calibrated", "tensor", None),
        ("deepgemm", "tensor", None),
    ],
)
def test_the_peers_glue_is_right(
    cpu, monkeypatch, triton_on, name, scaling, last_scales, has_residual
):
    triton_on("cpu")
    monkeypatch.setattr("ridgepoint_kernels.mlp_fp8.peers.deepgemm_step", as_deepgemm)
    width = 128 if scaling == "block" or name == "deepgemm" else 144
    case = MLP.case(4, width, 5 * width, scaling=scaling, has_residual=has_residual)
    peer = all_variants(MLP)[name]
    program = peer.program(case, {"last_scales": last_scales, "accumulation": "fp32"}, cpu.card)
    assert_right(cpu, MLP, case, program, cpu.build("mlp_fp8/ones.cu"))


def test_a_peer_with_both_a_kernel_and_python_counts_as_a_function(cpu):
    pytest.importorskip("torch")
    hopper = Lab(Card("A card", "sm_90a", 132, 50 << 20, 227 << 10, ""), cpu.store.root / "hopper")
    for peers in ([], ["cublaslt"]):
        planned = experiment((4, 128, 256), MLP, variants=["naive"], peers=peers)
        (check,) = hopper.plan(planned).experiments[0].checks
        assert {function.variant for function in check.functions} == set(peers)


def test_filling_a_vector_of_ones_does_not_make_the_peers_weights_prepared(cpu):
    peer = all_variants(MLP)["cublaslt"]
    program = peer.program(MLP.case(4, 128, 256), {"last_scales": "glue"}, cpu.card)
    (fill,) = program.prepare
    assert not counts_as_prepared(program, peer.kind)
    repack = replace(fill, arguments=(*fill.arguments, Pointer("w_down")))
    assert counts_as_prepared(replace(program, prepare=(repack,)), peer.kind)
    assert counts_as_prepared(program, "own")
