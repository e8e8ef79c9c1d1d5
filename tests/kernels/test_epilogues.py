"""The epilogues of gemm and gemm_fp8, with every kind of tile and schedule."""

import math

import numpy as np
import pytest

from ridgepoint.catalog.floors import all_variants
from ridgepoint.catalog.loading import load_operation
from ridgepoint.errors import Unsupported, UserError
from ridgepoint.spec.card import CPU
from support.lab import RIGHT, WEAK, experiment

GEMM, FP8 = load_operation("gemm"), load_operation("gemm_fp8")
ALL = {"has_bias": True, "has_residual": True}
QUANTISED = {"out_dtype": "e4m3", "out_scaling": "block"}
SCHEDULES = [
    {"schedule": "data_parallel", "cluster": ["1x1", "1x2"], "blocks": 2},
    {"splits": 3, "exchange": ["cluster", "workspace"], "cluster": "1x1", "stages": 2},
    {"schedule": "stream_k", "stream_waves": 1, "cluster": "1x1", "blocks": 5},
]


def each_schedule(*tiles):
    return [{"tile_m": m, "tile_n": n} | schedule for m, n in tiles for schedule in SCHEDULES]


def has_every_schedule(decisions):
    words = ("cluster 1x2", "in cluster", "in workspace", "stream_k")
    return all(any(word in decision for decision in decisions) for word in words)


def expected(operation, case, **inputs):
    arrays = {name: np.array(values, float) for name, values in inputs.items()}
    return {n: parts[0] for n, parts in operation.reference(case, arrays, range(1)).items()}


def test_the_reference_follows_the_definitions():
    given = {"x": [[1]], "w": [[-2], [3]], "bias": [1, 1]}
    gelu = [v / 2 * (1 + math.tanh((2 / math.pi) ** 0.5 * (v + 0.044715 * v**3))) for v in (-1, 4)]
    y = expected(GEMM, GEMM.case(1, 2, 1, 1, activation="gelu"), **given, residual=[[10, 20]])["y"]
    assert y[0] == pytest.approx([gelu[0] + 10, gelu[1] + 20])
    y = expected(GEMM, GEMM.case(1, 1, 1, 1, activation="swiglu"), **given)["y"]
    assert y[0] == pytest.approx([-1 / (1 + math.e) * 4])


def test_found_scales_lie_as_a_block_scaled_x_takes_them():
    w = np.r_[np.linspace(-896, 100, 128), 0, 44.8][:, None]
    found = expected(FP8, FP8.case(1, 130, 1, **QUANTISED), x=[[1]], w=w, x_scale=[1], w_scale=[1])
    np.testing.assert_allclose(found["y_scale"][0], [[2, 1, 1, 1], [0.1, 1, 1, 1]])
    np.testing.assert_allclose(found["y"][0, [0, 127, 129]], [-448, 50, 448])


@pytest.mark.parametrize(
    ("operation", "shape", "options", "rows"),
    [
        (GEMM, (7, 35, 19, 2), ALL | {"activation": "swiglu"}, range(5, 9)),
        (FP8, (7, 35, 19), ALL | {"activation": "gelu", "out_dtype": "e4m3"}, range(2, 7)),
        (FP8, (3, 131, 19), ALL | QUANTISED | {"activation": "swiglu"}, range(3)),
    ],
)
def test_the_references_agree(lab, operation, shape, options, rows):
    lab.assert_references_agree(operation, operation.case(*shape, **options), rows)


@pytest.mark.slow
def test_swiglu_with_a_residual_in_a_batch(lab):
    sweep, options = each_schedule((16, 48), (128, 128)), ALL | {"activation": "swiglu"}
    assert has_every_schedule(lab.decisions(GEMM, [(19, 101, 264, 2)], sweep, options))


@pytest.mark.slow
def test_quantising_with_groups_that_span_warps_and_tiles(lab):
    sweep = each_schedule((32, 48), (128, 96))
    options = QUANTISED | {"activation": "swiglu", "scaling": "block"}
    assert has_every_schedule(lab.decisions(FP8, [(37, 139, 528)], sweep, options))


@pytest.mark.system
@pytest.mark.parametrize(
    "options",
    [
        ALL | {"activation": "gelu"},
        ALL | {"activation": "swiglu", "out_dtype": "e4m3", "scaling": "row"},
        ALL | {"out_dtype": "e4m3"},
        ALL | QUANTISED,
    ],
    ids=["gelu", "swiglu", "residual", "quantised"],
)
def test_the_other_epilogues_of_fp8(lab, options):
    sweep = each_schedule((64, 112), (128, 144), (256, 128))
    sweep += [{"accumulation": "fast", "tile_m": 128, "tile_n": 256, "blocks": 1}]
    sweep += [{"accumulation": "fast", "tile_m": 64, "consumers": "ping_pong", "blocks": 1}]
    assert has_every_schedule(lab.decisions(FP8, [(135, 141, 400), (1, 1, 400)], sweep, options))


def test_a_plain_kernel_has_gelu_and_the_residual(lab):
    options = ALL | {"activation": "gelu", "out_dtype": "e4m3"}
    assert lab.decisions(FP8, [(7, 35, 19)], {"block_size": 64}, options, "naive")


@pytest.mark.parametrize(
    "mistake",
    [lambda v: np.maximum(v, 0), lambda v: v / (1 + np.exp(-1.702 * v))],
    ids=["relu", "the sigmoid form"],
)
def test_the_check_tells_gelu_from_its_neighbours(cpu, mistake):
    def answer(given):
        sums = given["x"] @ given["w"].T * given["x_scale"] * given["w_scale"]
        return {"y": mistake(sums)}

    assert cpu.verdict_on(FP8, FP8.case(8, 64, 512, activation="gelu"), answer).reason


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"activation": "swiglu"}, "no SwiGLU"),
        ({"activation": "gelu", "has_residual": True}, "before its GELU"),
        (QUANTISED, "finds no scales"),
    ],
)
def test_cublaslt_runs_only_the_epilogues_that_it_has(options, reason):
    peer = all_variants(FP8)["cublaslt"]
    with pytest.raises(Unsupported, match=reason):
        peer.program(FP8.case(16, 16, 16, **options), peer.defaults, CPU)


@pytest.mark.gpu
@pytest.mark.parametrize("options", [ALL, {"has_bias": True, "activation": "gelu"}])
@pytest.mark.parametrize(
    ("operation", "shape"), [(FP8, (64, 512, 1024)), (GEMM, (64, 512, 1024, 1))]
)
def test_cublaslt_meets_the_same_bounds(gpu, operation, shape, options):
    planned = experiment(shape, operation, variants=["naive"], options=options)
    (check,) = gpu.plan(planned).experiments[0].checks
    peers = [row for row in gpu.check(check) if row["variant"] == "cublaslt"]
    is_weak = operation is FP8 and options is not ALL
    assert {(row["status"], row["reason"]) for row in peers} == (WEAK if is_weak else RIGHT)


def test_found_scales_need_an_output_of_fp8(cpu):
    with pytest.raises(UserError, match="needs the out_dtype e4m3"):
        cpu.plan(experiment(options={"out_scaling": "block"}))
