"""A whole run on a GPU, with kernels that misbehave among the good ones."""

import pytest

from support.lab import experiment
from support.mutants import mutant
from support.project import Project

pytestmark = pytest.mark.gpu

STORE = "p.store(row, column, sum);"
SHAPE = (16, 2048, 1024)
# Each misbehaves only at the configured shape, and then as the second entry says.
BAD = {
    "illegal": ("p.y[1ll << 40] = 0;", "crashed", "illegal"),
    "slow": ("for (auto t = clock64(); clock64() - t < 1ll << 33;) {}", "timeout", "2 s"),
    "overruns": ("p.y[p.m * p.n] = 0;", "wrong", "wrote outside y"),
    "scribbles": ("((char*)p.x)[5] ^= 1;", "wrong", "changed its input x"),
    "tires": ("static int calls; if (++calls > 20) p.y[0] = 1e4;", "wrong", "after timing"),
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("card") / "a project")
    sources = {
        name: mutant(
            "gemm_fp8/naive.cu", (STORE, f"{STORE} if (element == 0 && p.n == 2048) {{ {code} }}")
        )
        for name, (code, _, _) in BAD.items()
    }
    for name, text in sources.items():
        project.append(f"{name}.cu", text)
    kernels = {name: {"source": f"{name}.cu", "like": "naive"} for name in BAD}
    variants = {name: {"block_size": 128} for name in BAD} | {"tma_wgmma": {"stages": [4, 60]}}
    modes = ["serial", "chained", "activated", "warm", "flushed"]
    planned = experiment(SHAPE, kernels=kernels, variants=variants, modes=modes)
    project.configure(planned, timeout_s=2, budget_s=2)
    return project, project.snakemake(succeeds=False)


@pytest.mark.parametrize("name", BAD)
def test_a_bad_kernel_is_a_row_without_a_time(run, name):
    project, said = run
    rows = project.table("timings").query("variant == @name")
    _, status, reason = BAD[name]
    assert set(rows["status"]) == {status} and rows["reason"].str.contains(reason).all()
    assert rows["time_us"].isna().all()
    assert f"test/{name}" in said


def test_the_rest_are_measured_and_drawn(run):
    project, _ = run
    timings = project.table("timings")
    good = timings.query("status == 'ok'")
    assert set(good["kind"]) == {"own", "peer", "floor"} and good["mode"].nunique() == 5
    assert (good["time_low_us"] <= good["time_us"]).all()
    assert (good["time_us"] <= good["time_high_us"]).all()
    assert (good["sm_clock_mhz"] > 0).all()
    cold = good.query("mode == 'serial'")
    assert (cold["copies"] * cold["bytes"] >= 3 * (50 << 20)).all() and not cold["overlaps"].any()
    skipped = timings.query("status == 'skipped' and kind == 'own'")
    assert len(skipped) == 5 and skipped["reason"].str.contains("shared memory").all()
    assert set(project.table("roofs")["status"]) == {"ok"}
    assert (project.results() / "plots" / "roofline.svg").exists()


def test_no_cold_result_exceeds_the_roof_unflagged(run):
    project, _ = run
    roof = project.table("roofs").query("unit == 'GB/s'")["value"].max()
    cold = project.table("timings").query("status == 'ok' and mode != 'warm'")
    assert ((cold["gb_per_s"] > roof) == cold["flags"].str.contains("above_roof")).all()
    assert (cold.query("mode == 'serial'")["gb_per_s"] < roof).all()


def test_only_a_retry_measures_again(run):
    project, _ = run
    assert project.pending() == []
    # After other GPU tests, this very process has the card open.
    was_shared = project.table("roofs")["flags"].str.contains("shared_card").any()
    project.snakemake("retry")
    assert project.pending() == [
        "Checking gemm_fp8 at 16x2048x1024",
        *["Measuring the roofs"] * bool(was_shared),
        "Timing gemm_fp8 at 16x2048x1024",
    ]
