"""A miniature of the whole pipeline, run through `snakemake` with `device: cpu`."""

import subprocess

import pyarrow.parquet as pq
import pytest

from support.lab import experiment
from support.mutants import mutant
from support.project import Project

NAME = "it's $(a) <b>/c"
STORE = "p.store(row, column, sum);"
BROKEN = {
    "typo": ((STORE, "oops;"), "compile_error", r"kernels/gemm_fp8/typo\.cu\(\d+\)"),
    "short": (("int k = 0;", "int k = 1;"), "wrong", "out of bound"),
    "strays": ((STORE, "p.store(row + 1, column, sum);"), "crashed", "out of bounds"),
    "endless": ((STORE, "for (volatile int i = 0; i >= 0; i = 0) {}"), "timeout", "2 s"),
    "exotic": ((STORE, STORE + 'asm("membar.gl;");'), "skipped", "inline PTX"),
}
FLOORS = {"floor_vector": {"block_size": 32}, "floor_bulk": {"stages": 2}}


def small(sizes=(2,), **variants):
    variants = {"naive": {"block_size": [32, 2048]}} | FLOORS | variants
    return experiment((list(sizes), 32, 48), name=NAME, variants=variants)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("cpu") / "a project")
    sources = {name: mutant("gemm_fp8/naive.cu", bug[0]) for name, bug in BROKEN.items()}
    project.add_variants("naive", sources)
    return project


@pytest.fixture
def good(shared):
    shared.configure(small(), device="cpu")
    shared.snakemake("check")
    return shared


def test_compile_and_check_are_targets_of_their_own(shared):
    shared.configure(small(), device="cpu")
    shared.snakemake("compile")
    naive = shared.table("builds").query("kernel == 'naive'").iloc[0]
    assert naive["registers"] > 0 and naive["arch"] == "sm_90a"
    assert "FFMA" in (shared.results() / naive["sass"]).read_text()
    assert not any(line.startswith("Compiling naive") for line in shared.pending("check"))
    assert "Checks on cpu" in shared.snakemake("check")


def test_a_run_checks_everything_and_yields_no_time(good):
    git = ["git", "-C", good.root, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in (["init"], ["add", "."], ["commit", "-m", "all"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    said = good.snakemake()
    assert subprocess.check_output([*git, "status", "--porcelain"]) == b""

    checks = good.table("checks").query("not edge")
    assert set(checks["experiment"]) == {NAME} and set(checks["K"]) == {48}
    naive = checks.query("variant == 'naive'").set_index("status")
    assert 0 < naive.loc["ok", "error_over_bound"] <= 1
    assert "2048 threads" in naive.loc["skipped", "reason"]
    assert set(checks.query("kind == 'peer'")["status"]) == {"skipped"}
    assert good.table("timings").empty and "time_us" in good.table("timings")
    assert pq.read_schema(good.results() / "checks.parquet").metadata[b"format_version"] == b"1"

    plot = (good.results() / "plots" / "roofline.svg").read_text()
    for text in (said, plot, (good.results() / "report.html").read_text()):
        assert "Recorded on NVIDIA H100" in text
        assert "Changed since the recording: gemm_fp8" in text
        assert "Never recorded: gemm_fp8 2x32x48" in text
    assert "Nothing to be done" in good.snakemake()


def test_a_new_shape_runs_alone_and_going_back_runs_nothing(good):
    good.configure(small((3, 2)), device="cpu")
    assert good.pending("check") == ["Checking gemm_fp8 at 3x32x48"]
    good.snakemake("results/cpu/checks.parquet")
    assert set(good.table("checks").query("not edge")["M"]) == {2, 3}
    good.configure(small(), device="cpu")
    assert "Checking" not in good.snakemake("check")
    assert set(good.table("checks").query("not edge")["M"]) == {2}


def test_bad_kernels_are_rows_and_the_run_fails_last(good):
    good.configure(
        small(**{name: {"block_size": 32} for name in BROKEN}), device="cpu", timeout_s=2
    )
    said = good.snakemake(succeeds=False)
    checks = good.table("checks").query("not edge")
    for name, (_, status, reason) in BROKEN.items():
        row = checks[checks["variant"] == name]
        assert list(row["status"]) == [status] and row["reason"].str.contains(reason).all()
    assert "ok" in set(checks.query("variant == 'naive'")["status"])
    assert "4 failed:" in said and f"{NAME}/short" in said and "Traceback" not in said
    page = (good.results() / "report.html").read_text()
    assert "&lt;b&gt;/c/short" in page and "<b>" not in page

    assert "4 failed:" in good.snakemake("check", succeeds=False)
    assert good.pending() == []
    good.snakemake("retry")
    assert len(good.pending()) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["record"], "`record` needs a GPU"), (["--config", "only=nothing"], "unknown experiment")],
)
def test_a_mistake_is_a_sentence(good, arguments, message):
    said = good.snakemake(*arguments, succeeds=False)
    assert message in said and "Traceback" not in said
