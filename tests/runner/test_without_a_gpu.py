"""A miniature of the whole pipeline, run through `snakemake` with `device: cpu`."""

import re
import shutil
import subprocess

import pyarrow.parquet as pq
import pytest

from ridgepoint.report.captions import CAPTIONS
from support.lab import experiment
from support.project import Project
from support.scale import KERNEL, LAUNCH, OPERATION

NAME = "it's $(a) <b>/c"
STORE = "y[i] = 2 * x[i];"
BROKEN = {
    "typo": ("oops;", "compile_error", r"^typo\.cu\(4\)"),
    "shifted": ("y[i] = x[i];", "wrong", "out of bound"),
    "strays": ("y[i + 1] = 2 * x[i];", "crashed", "out of bounds"),
    "traps": ("__trap();", "crashed", "trapped"),
    "endless": ("for (volatile int j = 0; j >= 0; j = 0) {}", "timeout", "2 s"),
    "exotic": (STORE + 'asm("membar.gl;");', "skipped", "inline PTX"),
    "right": (STORE, "ok", ""),
}
FLOORS = {"floor_vector": {"block_size": 32}, "floor_bulk": {"stages": 2}}


def small(sizes=(2,)):
    variants = {"naive": {"block_size": [32, 2048]}} | FLOORS
    return experiment((list(sizes), 32, 48), name=NAME, variants=variants)


@pytest.fixture(scope="module")
def shared(tmp_path_factory, cpu):
    project = Project(tmp_path_factory.mktemp("cpu") / "a project")
    project.append("kernels/gemm_fp8/naive.cu", "\n")
    project.borrow_builds(cpu)
    return project


@pytest.fixture
def good(shared):
    shared.configure(small(), device="cpu")
    shared.snakemake("check")
    return shared


@pytest.mark.slow
def test_compile_and_check_are_targets_of_their_own(shared):
    shared.configure(small(), device="cpu")
    shared.snakemake("compile")
    naive = shared.table("builds").query("kernel == 'naive'").iloc[0]
    assert naive["registers"] > 0 and naive["arch"] == "sm_90a"
    assert "FFMA" in (shared.results() / naive["sass"]).read_text()
    assert not any(line.startswith("Compiling naive") for line in shared.pending("check"))
    assert "Checks on cpu" in shared.snakemake("check")


@pytest.mark.slow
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
        assert re.search("Changed since the recording: [^:]*gemm_fp8/naive.cu", text)
        assert "Never recorded: gemm_fp8 2x32x48" in text
    assert "Nothing to be done" in good.snakemake()

    good.snakemake("--report", "results/snakemake.html")
    assert CAPTIONS["roofline"][:40] in (good.root / "results/snakemake.html").read_text()
    (good.root / "results/snakemake.html").unlink()


@pytest.mark.slow
def test_a_new_shape_runs_alone_and_going_back_runs_nothing(good):
    good.configure(small((3, 2)), device="cpu", timeout_s=59)
    assert good.pending("check") == ["Checking gemm_fp8 at 3x32x48"]
    assert re.search(
        r"To do: 0 of \d+ builds, 1 of 3 checks.*\n.* would run: 2", good.snakemake("-n")
    )
    good.snakemake("results/cpu/checks.parquet")
    assert set(good.table("checks").query("not edge")["M"]) == {2, 3}
    good.configure(small(), device="cpu")
    assert "Checking" not in good.snakemake("check")
    assert set(good.table("checks").query("not edge")["M"]) == {2}


@pytest.mark.slow
def test_bad_kernels_are_rows_and_the_run_fails_last(project, cpu):
    shutil.rmtree(project.root / "results/recorded")  # Drawing that takes long.
    project.borrow_builds(cpu)
    project.append("scale/operation.py", OPERATION)
    kernels = {}
    for name, (code, status, _) in BROKEN.items():
        source = f"{name}.cu" if status in ("compile_error", "skipped") else "mine.cu"
        project.append(source, KERNEL.replace("twice", name).replace(STORE, code))
        kernels[name] = LAUNCH | {"source": source, "kernel": name}
    planned = {"name": NAME, "operation": "scale", "shapes": "4x10", "variants": FLOORS}
    project.configure(planned | {"kernels": kernels}, device="cpu", timeout_s=2)
    said = project.snakemake(succeeds=False)
    checks = project.table("checks").query("not edge")
    for name, (_, status, reason) in BROKEN.items():
        row = checks[checks["variant"] == name]
        assert list(row["status"]) == [status] and row["reason"].str.contains(reason).all()
    assert "5 failed:" in said and f"{NAME}/shifted" in said and "Traceback" not in said
    page = (project.results() / "report.html").read_text()
    assert "&lt;b&gt;/c/shifted" in page and "<b>" not in page

    assert "5 failed:" in project.snakemake("check", succeeds=False)
    assert project.pending() == []
    project.snakemake("retry")
    assert len(project.pending()) == 2

    rows = dict(re.findall(r"/(\w+) \{.* \(row (\w+)\)", said))
    assert rows["shifted"] == checks.query("variant == 'shifted'")["row_id"].item()
    assert "out of bound; the worst is y[" in project.ridgepoint(
        "rerun", rows["shifted"], succeeds=False
    )
    (project.root / "mine.cu").write_text(KERNEL.replace("twice", "shifted"))
    assert "ok: its largest error" in project.ridgepoint("rerun", rows["shifted"])
    typo = checks.query("variant == 'typo'")["row_id"].item()
    assert "1 error detected" in project.ridgepoint("rerun", typo, succeeds=False)
    assert "has no row 'abc'" in project.ridgepoint("rerun", "abc", succeeds=False)
    assert "ncu needs a GPU" in project.ridgepoint("rerun", typo, "--ncu", succeeds=False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["record"], "`record` needs a GPU"),
        (["sanitize"], "compute-sanitizer needs a GPU"),
        (["--config", "only=nothing"], "unknown experiment"),
    ],
)
def test_a_mistake_is_a_sentence(shared, arguments, message):
    shared.configure(small(), device="cpu")
    said = shared.snakemake(*arguments, succeeds=False)
    assert message in said and "Traceback" not in said
