"""The seams of the GEMM pipeline."""

import re
from contextlib import closing

import numpy as np
import pytest

from ridgepoint.catalog.loading import load_operation
from ridgepoint_kernels.gemm_pipeline.tiling import Gemm, Tiling
from support.lab import experiment
from support.mutants import mutant
from support.scale import outcomes

GEMM, FP8, LORA = map(load_operation, ("gemm", "gemm_fp8", "lora"))
ONE_BY_ONE = {"schedule": "data_parallel", "cluster": "1x1"}
COOPERATIVE = {"m16", "m32", "m64", "128x64", "128x96", "128x128", "128x192", "128x256"}
COOPERATIVE |= {"n128", "n192", "n256"}
PING_PONG = {"64x128_ping_pong", "128x128_ping_pong"}
TWICE = """struct Twice {
  __device__ explicit Twice(const Arguments&) {}
  template <int Count, typename Position>
  __device__ void operator()(float (&acc)[Count], Position position) const {
    for (int i = 0; i < Count; ++i) acc[i] *= position(i).m == 130 && position(i).n >= 16 ? 2 : 1;
  }
};
struct BatchedOperands"""


@pytest.mark.parametrize(
    ("name", "sweep", "tiles"),
    [
        ("gemm", {"tile_m": 128, "tile_n": [64, 256]}, {"128x64", "128x256"}),
        ("gemm_fp8", [{"tile_m": 16}, {"tile_n": 160}], {"m16", "128x160"}),
        ("lora", {"tile_m": 32}, {"m32"}),
        ("lora", {"tile_n": 256}, {"m16", "m32", "m64", "128x256"}),
        ("gemm", {"consumers": "ping_pong"}, PING_PONG),
        ("gemm", {"consumers": "cooperative"}, COOPERATIVE),
        ("gemm", {"stages": 3}, COOPERATIVE | PING_PONG),
    ],
)
def test_one_build_holds_the_tiles_that_a_sweep_can_choose(cpu, name, sweep, tiles):
    operation = load_operation(name)
    variant = next(v.name for v in operation.variants if "wgmma" in v.name)
    run = cpu.plan(experiment(operation.edge_shapes[0], operation, variants={variant: sweep}))
    (build,) = (build for build in run.builds if "wgmma" in build.source)
    assert set(re.findall(r"wgmma_(\w+)", "".join(build.instances))) == tiles


@pytest.mark.parametrize(
    "tiling", [{"tile_m": 16, "splits": 2}, {"tile_m": 128, "tile_n": 64, "blocks": 1}]
)
def test_an_epilogue_is_one_struct_and_sees_each_elements_position(lab, write, tiling):
    edits = ("struct BatchedOperands", TWICE), ("Epilogue = OptionalEpilogue", "Epilogue = Twice")
    write("mine.cu", mutant("gemm/tma_wgmma.cu", *edits))
    keys = {
        "kernels": {"mine": {"source": "mine.cu", "like": "tma_wgmma"}},
        "variants": {"mine": tiling},
    }
    found = outcomes(lab.rows_of(experiment((260, 24, 128, 1), load_operation("gemm"), **keys)))
    assert found["mine"].endswith("they fill the last 8 columns of row 130")


def all_say(decisions, *words):
    return all(any(word in decision for decision in decisions) for word in words)


@pytest.mark.parametrize("layout", ["nn", "tn", "tt"])
@pytest.mark.slow
def test_the_other_layouts_with_ragged_batches(lab, layout):
    sweep = [
        {"tile_m": 64, "tile_n": [64, 128], "splits": [1, 2], "stages": 2},
        {"tile_m": 128, "tile_n": 128, "cluster": ["1x1", "1x2", "2x1"], "splits": 1, "blocks": 2}
        | {"consumers": "cooperative"},
    ]
    found = lab.decisions(GEMM, [(136, 136, 72, 2), (3, 37, 53, 2)], sweep, {"layout": layout})
    assert all_say(found, "64x64", "64x128, split_k", "128x128, cluster 1x2", "cluster 2x1")


@pytest.mark.slow
def test_a_matrix_of_a_batch_takes_no_nan_from_the_next(lab):
    case, nan = GEMM.case(8, 8, 8, 2, layout="tn"), np.full((8, 8), np.nan)
    inputs = dict.fromkeys("xw", np.vstack([np.ones((8, 8)), nan]))
    y = lab.run(GEMM, case, "tma_wgmma", inputs, tile_m=64, narrow=True)["y"]
    assert (y[:8] == 8).all() and np.isnan(y[8:]).all()


@pytest.mark.slow
def test_stores_by_tma_and_ping_pong(lab):
    tall = {"tile_m": 128, "stages": 3, "blocks": 2}
    sweep = [
        tall | {"tile_n": 128, "consumers": "cooperative", "schedule": ["auto", "stream_k"]},
        tall | ONE_BY_ONE | {"tile_n": [160, 208], "store": "tma"},
        tall | {"consumers": "ping_pong", "tile_m": 64, "cluster": ["1x1", "2x1"]},
        tall | ONE_BY_ONE | {"consumers": "ping_pong", "store": ["auto", "direct"]},
    ]
    found = lab.decisions(GEMM, [(137, 264, 136, 1), (40, 72, 520, 3)], sweep, {"has_bias": True})
    assert all_say(found, "stream_k", "x160", "x208", "64x128, ping-pong, cluster 2x1")
    assert {f"tile 128x128, ping-pong, 3 stages{s}" for s in ("", ", store direct")} <= found


@pytest.mark.slow
def test_fast_accumulation_is_an_opt_in_with_its_own_bound_and_series(lab):
    fast = {"accumulation": "fast", "blocks": 1} | ONE_BY_ONE
    sweep = [
        fast | {"tile_m": 128, "tile_n": 256, "store": ["direct", "tma"]},
        fast | {"tile_n": 128, "consumers": "ping_pong"},
        fast | {"tile_m": 16},
    ]
    options = {"scaling": "channel", "has_bias": True}
    found = lab.decisions(FP8, [(130, 272, 144)], sweep, options)
    assert all_say(found, "128x256, 4 stages, store", "ping-pong", "tile 16x")
    planned = experiment(variants={"tma_wgmma": {"accumulation": ["fp32", "fast"]}})
    (check,) = lab.plan(planned).experiments[0].checks
    assert {c.series for c in check.candidates if c.kind == "own"} == {
        "tma_wgmma (weights row_major)",
        "tma_wgmma (weights row_major, accumulation fast)",
    }
    variant, case = FP8.dispatchable["tma_wgmma"], FP8.case(16, 64, 128)
    for accumulation, accuracy in (("fp32", "standard"), ("fast", "fast")):
        params = variant.defaults | {"accumulation": accumulation}
        assert variant.program(case, params, lab.card).accuracy == accuracy


@pytest.mark.slow
def test_block_scales_with_stores_by_tma_and_any_width(lab):
    sweep = {"tile_m": 128, "tile_n": 96, "store": "tma", "weights": ["row_major", "packed"]}
    assert lab.decisions(FP8, [(131, 203, 133)], sweep, {"scaling": "block", "has_bias": True})


@pytest.mark.slow
def test_loras_bias_is_added_once(lab):
    sweep, options = (
        [{"tile_m": 16, "splits": 2}, {"tile_m": 128, "tile_n": 128}],
        {"has_bias": True},
    )
    found = lab.decisions(LORA, [(17, 40, 136, 8)], sweep, options, "fused_wgmma")
    assert all_say(found, "split_k", "before it xA")
    for variant in ("separate", "fused_fma"):
        assert lab.decisions(LORA, [(3, 37, 53, 5)], {}, options, variant)


@pytest.mark.parametrize(
    ("operation", "shape"), [(GEMM, (7, 35, 19, 2)), (FP8, (7, 35, 19)), (LORA, (7, 35, 19, 3))]
)
def test_the_references_agree_on_a_bias(lab, operation, shape):
    lab.assert_references_agree(operation, operation.case(*shape, has_bias=True), range(2, 7))


def different_results(lab, case, calls, **params):
    program, build = lab.program("tma_wgmma", case, narrow=True, **params)
    with closing(lab.bench(FP8.operands(case))) as bench:
        bench.draw(0)
        bench.reset(program, build)
        call, seen = bench.call(program, build), set()
        for _ in range(calls):
            call()
            seen.add(tuple(bench.fingerprints(bench.operands["y"])))
        return len(seen)


@pytest.mark.gpu
def test_scales_are_read_in_time_while_other_warps_store_partial_sums(gpu):
    case = FP8.case(1500, 14336, 4096, scaling="block")
    params = {"tile_m": 128, "tile_n": 64, "splits": 4, "exchange": "workspace"}
    assert different_results(gpu, case, 2000, **params) == 1


WIDE = [
    {"tile_m": [56, 72, 120], "tile_n": 256, "cluster": "1x1", "blocks": 2},
    {"tile_m": [72, 112], "tile_n": 192, "cluster": "1x2"},
    {"tile_m": [104, 168], "tile_n": 128, "cluster": "2x1"},
]


@pytest.mark.parametrize(
    ("operation", "options", "params"),
    [
        (FP8, {"scaling": "row", "activation": "swiglu"}, {"weights": "packed"}),
        (FP8, {"scaling": "tensor", "out_dtype": "e4m3"}, {"accumulation": "fast"}),
        (GEMM, {"layout": "nn"}, {}),
    ],
)
@pytest.mark.slow
def test_wide_tiles_take_any_number_of_rows(lab, operation, options, params):
    sweep = [each | params for each in WIDE]
    shapes = [
        shape[: len(operation.dimensions)] for shape in [(190, 272, 144, 2), (70, 400, 272, 1)]
    ]
    found = lab.decisions(operation, shapes, sweep, options)
    assert all_say(found, "56x256", "120x256", "112x192, cluster 1x2", "168x128, cluster 2x1")


@pytest.mark.parametrize(
    ("rows", "ping_pong", "groups"),
    [(8, False, [8]), (9, False, [9]), (18, False, [9, 9]), (9, True, [5, 4]), (18, True, [6] * 3)],
)
def test_no_small_group_of_rows_is_left_to_read_all_weights_again(rows, ping_pong, groups):
    gemm = Gemm(128 * rows, 1024, 1024, "bf16", "accumulating", ())
    found = Tiling(gemm, 132, 128, 128, ping_pong=ping_pong).schedule(group_m=8)
    assert [found.group_rows.value] * found.last_group + [found.last_group_rows.value] == groups
