"""The GEMM pipeline's heuristic, and fitting it again."""

import importlib
import json
import random
from dataclasses import replace

import pytest

from ridgepoint.catalog.loading import load_operation
from ridgepoint.cli.fit import _cublas_races, fit, fitting
from ridgepoint.errors import UserError
from ridgepoint.files import project_root
from ridgepoint.spec.card import Card
from ridgepoint.spec.site import Site
from ridgepoint.tables.rank import timed
from ridgepoint.tables.schema import read_table
from support.driver import run_with_driver
from tools.figures import RECORDING

candidates, heuristic, model, pipeline, tuning = (
    importlib.import_module(f"ridgepoint_kernels.gemm_pipeline.{name}")
    for name in ("candidates", "heuristic", "model", "pipeline", "tuning")
)
KERNEL = importlib.import_module("ridgepoint_kernels.gemm_fp8.tma_wgmma")
FP8, DEFAULTS = load_operation("gemm_fp8"), KERNEL.VARIANT.defaults
H100 = Card("NVIDIA H100 80GB HBM3", "sm_90a", 132, 50 << 20, 227 << 10, "")
Tuning = tuning.Tuning
SHIPPED = model.read_heuristic(model.SHIPPED)


@pytest.fixture(autouse=True)
def in_a_new_folder(write):
    model.heuristic_for.cache_clear()
    yield
    model.heuristic_for.cache_clear()


def all_tilings(*shape):
    many = candidates.candidates(
        KERNEL.gemm_of(FP8.case(*shape), DEFAULTS), Tuning.of(DEFAULTS), 132
    )
    return many, [candidates.one_of(many, i, many.gemm) for i in range(len(many.tile_m))]


@pytest.mark.parametrize("shape", [(16, 14336, 4096), (777, 4608, 272), (130, 64, 28672)])
def test_a_tiling_takes_as_long_alone_as_among_the_others(shape):
    many, each = all_tilings(*shape)
    alone = [float(model.estimated_us(tiling, SHIPPED)) for tiling in each]
    assert alone == pytest.approx(list(model.estimated_us(many, SHIPPED)), rel=1e-12)


def test_neighbouring_values_of_m_share_a_ranking_and_each_keeps_its_own_rows():
    def tilings(m, **params):
        gemm = KERNEL.gemm_of(FP8.case(m, 4096, 4096), DEFAULTS)
        return list(heuristic.ranked_tilings(gemm, Tuning.of(DEFAULTS | params), H100))

    first, last = tilings(33), tilings(48)
    assert [t.params for t in first] == [t.params for t in last] != [t.params for t in tilings(49)]
    assert ({t.gemm.m for t in first}, {t.gemm.m for t in last}) == ({33}, {48})
    assert tilings(33, blocks=7)[0].blocks == 7


def test_an_operations_own_costs_count_after_a_quantiser_too():
    gemm = KERNEL.gemm_of(FP8.case(16, 4096, 4096), DEFAULTS)

    def best(*extras, starts_early=True):
        site = Site(starts_early=starts_early)
        return pipeline.pipeline_for(gemm, Tuning.of(DEFAULTS), site, H100, *extras).tiling

    assert best(lambda tiling: 0) == best() != best(starts_early=False)
    assert best(lambda tiling: 100 * (tiling.tile_n != 16)).tile_n == 16


def test_a_fit_learns_another_card_and_holds_for_shapes_that_it_has_not_seen():
    changes = {
        "in_cluster": 4.0,
        "multicast_along_n": 3.0,
        "promoting_tall_step": 0.6,
        "block_rate": 6e4,
    }
    truth = SHIPPED.model_copy(update={"constants": SHIPPED.constants.model_copy(update=changes)})
    draw, timings = random.Random(0), []
    for race in range(25):
        shape = (int(2 ** draw.uniform(3, 10)), *(128 * draw.randint(8, 64) for _ in "nk"))
        _, each = all_tilings(*shape)
        for tiling in sorted(each, key=lambda t: model.estimated_us(t, SHIPPED))[:120:3]:
            timings.append(fitting.Timing(str(race), tiling, model.estimated_us(tiling, truth) + 3))
    assert min(fitting.shares_of_best(timings, SHIPPED)) < 0.85
    assert min(fitting.held_out_shares(timings, SHIPPED)) > 0.96


def test_timings_of_4_bits_change_only_the_constants_of_decoding():
    kernel = importlib.import_module("ridgepoint_kernels.gemm_w4.tma_wgmma")
    params, slower = kernel.VARIANT.defaults, {"in_cluster": 5.0}
    truth = SHIPPED.model_copy(update={"decoding": SHIPPED.decoding.model_copy(update=slower)})
    timings = []
    for shape in ((8, 2048, 4096), (30, 4096, 8192), (100, 1024, 8192)):
        gemm = kernel.gemm_of(load_operation("gemm_w4").case(*shape), params)
        for tiling in list(heuristic.ranked_tilings(gemm, Tuning.of(params), H100))[:100]:
            timings.append(
                fitting.Timing(str(shape), tiling, model.estimated_us(tiling, truth) + 3)
            )
    found = fitting.fitted(timings, SHIPPED)
    assert found.decoding.in_cluster == pytest.approx(5, rel=0.1)
    assert found.constants == SHIPPED.constants


def fit_the_recording(folder):
    import os

    os.chdir(folder)
    fit(str(project_root() / RECORDING))


@pytest.mark.slow
def test_fit_asks_the_driver_and_writes_what_later_choices_use(driver, tmp_path):
    assert "fitted without that shape" in run_with_driver(driver, fit_the_recording, str(tmp_path))
    found = model.heuristic_for(H100)
    assert found.resident_clusters == {size: 120 // size for size in range(2, 9)}
    assert {contest.shape for contest in found.contests} >= {(4096, 1024, 1024, 1)}
    assert model.heuristic_for(replace(H100, name="Another card")) == SHIPPED


def test_a_run_with_too_few_shapes_or_a_damaged_file_is_named(write, monkeypatch):
    monkeypatch.setattr(fitting, "FOLDS", 50)
    with pytest.raises(UserError, match=r"a fit needs 50\. Run examples/fit_heuristic\.yaml"):
        fit(str(project_root() / RECORDING))
    write(str(model.file_for(H100.slug)), model.SHIPPED.read_text().replace("142000.0", "-1"))
    with pytest.raises(UserError, match=r"hbm3\.json: constants\.block_rate: .* or delete it"):
        model.heuristic_for(H100)


def test_gemm_takes_our_kernel_only_near_shapes_where_it_has_won(write):
    def raced(contests):
        fitted = SHIPPED.model_dump() | {"contests": contests}
        write(str(model.file_for(H100.slug)), json.dumps(fitted))
        model.heuristic_for.cache_clear()

    raced([])
    assert not heuristic.beats_cublas("nt", (16, 8192, 4096, 1), H100)
    speedups = {4: 1.1, 16: 1.08, 32: 1.06, 64: 1.04, 512: 1.0, 2048: 0.95}
    contests = [
        {"layout": "nt", "shape": [m, 12288, 4096, 1], "speedup": s} for m, s in speedups.items()
    ]
    raced(contests)
    assert heuristic.beats_cublas("nt", (16, 8192, 4096, 1), H100)
    for layout, shape in (
        ("nn", (16, 8192, 4096, 1)),
        ("nt", (200, 8192, 4096, 1)),
        ("nt", (16, 256, 4096, 1)),
    ):
        assert not heuristic.beats_cublas(layout, shape, H100)


def test_the_shipped_heuristic_expects_each_clear_loss_on_the_drawn_shapes():
    model.heuristic_for.cache_clear()
    rows = timed(read_table(project_root() / RECORDING / "timings.parquet")[0])
    races = list(_cublas_races(rows[rows["experiment"].isin(["any_rows", "any_rows_fast"])]))
    taken = [race for race in races if not heuristic.loses_in_fp8(race.fp8, race.shape[:3], H100)]
    assert min(race.speedup for race in taken) > 0.97


def test_gemm_fp8_takes_cublaslt_only_where_it_lost_at_the_accuracy_asked_for(write):
    speedups = {16: 1.1, 32: 1.1, 64: 1.1, 1024: 1.01, 2048: 0.96, 4096: 0.97}
    contests = [
        {"layout": "nt", "fp8": "tensor fp32", "shape": [m, 4096, 4096, 1], "speedup": s}
        for m, s in speedups.items()
    ]
    write(str(model.file_for(H100.slug)), json.dumps(SHIPPED.model_dump() | {"contests": contests}))
    model.heuristic_for.cache_clear()

    def first(m, n=4096, scaling="tensor", **site):
        operation = load_operation("gemm_fp8")
        case = replace(operation.case(m, n, 4096, scaling=scaling), site=Site(**site))
        return operation.untuned_choices(case, H100)[0]

    assert first(3000) == ("cublaslt", {"accumulation": "fp32"})
    ours = [first(40), first(3000, 256), first(3000, scaling="row")]
    ours += [first(3000, fast_accumulation=True), first(3000, packed=("w",))]
    assert {name for name, _ in ours} == {"tma_wgmma"}
