"""`ridgepoint bench`, and the configs that it stands for."""

import errno
import json
import subprocess
import sys
from unittest.mock import Mock

import jsonschema
import pandas as pd
import pytest

import ridgepoint
from ridgepoint.catalog.loading import find_operation, load_operation
from ridgepoint.errors import UserError
from ridgepoint.files import project_root
from ridgepoint.report.answer import json_schema
from ridgepoint.report.source import read_measurements
from ridgepoint.report.suite import suite_of
from ridgepoint.runner.bench import Request, config_of
from ridgepoint.runner.resume import UNDER_WAY, without_live_runs
from support.project import Project
from tools.figures import RECORDING

pytest.importorskip("torch")

FILES = {
    "problem.py": """
import torch
n = 96
def axpy(x, y, alpha): return alpha * x + y
def get_inputs(): return [torch.randn(n), torch.randn(n), 3.0]
def renamed(a, b, c): return b + a * c
def swapped(a, b, c): return a + b * c
def in_place(output, x, y): output.copy_(3 * x + y)
""",
    "mine.cu": """
__global__ void __launch_bounds__(64) axpy(const float* x, const float* y, float* z, int n) {
  const int i = blockIdx.x * 64 + threadIdx.x;
  if (i < n) z[i] = 3 * x[i] + y[i];
}
void run(const float* x, const float* y, float* z, int n) {
  axpy<<<(n + 63) / 64, 64>>>(x, y, z, n);
}
void nothing_const(float* z, float* x, float* y, int n) { run(x, y, z, n); }
""",
}
TASK = """
import torch
n = 32
class Model(torch.nn.Module):
    def forward(self, x): return x.relu()
def get_inputs(): return [torch.randn(n)]
def get_init_inputs(): return []
"""
SOLUTION = "import torch\nclass ModelNew(torch.nn.Module):\n    def forward(self, x): return x.{}\n"
FILES |= {f"level/{name}.py": TASK for name in "abc"} | {"level/d.py": "def ("}
# This one is read, and fails only when its inputs are drawn.
FILES["level/e.py"] = TASK.replace("torch.randn(n)", "torch.randn(n + (not torch.ones(1).is_meta))")
FILES["new/e.py"] = SOLUTION.format("relu()")
FILES |= {"new/a.py": SOLUTION.format("clamp(min=0)"), "new/b.py": SOLUTION.format("abs()")}


@pytest.fixture(scope="module")
def root(tmp_path_factory, cpu):
    project = Project(tmp_path_factory.mktemp("bench"))
    project.borrow_builds(cpu)
    for name, text in FILES.items():
        project.append(name, text)
    (project.root / "config.yaml").write_text("{device: cpu, only: other}")
    return project.root


@pytest.fixture(autouse=True)
def within(root, monkeypatch):
    monkeypatch.chdir(root)


def answer(*arguments):
    command = [sys.executable, "-m", "ridgepoint.cli", *arguments, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=500)
    jsonschema.validate(found := json.loads(done.stdout), json_schema())
    assert done.returncode == ["right", "wrong", "could not tell"].index(found["verdict"])
    return found


@pytest.mark.slow
def test_each_kind_of_file_gets_its_verdict_against_a_function(root):
    names = ["problem.py:renamed", "problem.py:in_place", "mine.cu:run", "mine.cu:axpy"]
    launch = {"grid": "ceil_div(N, 64)", "block": "64", "shape": [{"n": 70}, "200"]}
    result = ridgepoint.bench(*names, "problem.py:swapped", against="problem.py:axpy", **launch)
    own = result.checks.query("kind == 'own'")
    assert own.groupby("variant")["status"].agg(set).to_dict() == {
        "problem.py:swapped": {"wrong"}
    } | {name: {"ok"} for name in names}
    assert result.verdict == "wrong" and {"70", "200"} <= set(own["shape"])
    assert not (root / "results/cpu/report.html").exists()


@pytest.mark.slow
def test_the_written_config_is_the_same_run_and_is_never_overwritten():
    words = ["bench", "problem.py:renamed", "--against=problem.py:axpy", "--write-config=its.yaml"]
    first = answer(*words)
    assert first["verdict"] == "right" and first["rows"]
    assert answer("run", "--configfile=its.yaml", "check")["rows"] == first["rows"]
    assert "exists already" in answer(*words)["error"]
    error = answer(*words[:3], "--shape=Q=1")["error"]
    assert error.startswith("shapes") and "bench.yaml" not in error


@pytest.mark.slow
def test_a_candidate_that_cannot_be_called_is_not_called_wrong():
    found = answer("bench", "mine.cu:rnu", "problem.py:rnu", "--against=problem.py:axpy")
    assert found["verdict"] == "could not tell"
    assert ["it cannot be called" in line for line in found["failed"]] == [True, True]


@pytest.mark.slow
def test_a_problems_sizes_go_to_the_parameters_of_their_names(root):
    (root / "outer.py").write_text(
        "import torch\nn, m = 5, 3\ndef outer(a, b): return a[:, None] * b\n"
        "def get_inputs(): return [torch.randn(m), torch.randn(n)]"
    )
    (root / "outer.cu").write_text(
        "__global__ void outer(float* y, const float* a, const float* b, int M, int N) {\n"
        "  for (int i = 0; i < M * N; ++i) y[i] = a[i / N] * b[i % N];\n}"
    )
    found = answer("bench", "outer.cu:outer", "--against=outer.py:outer", "--grid=1", "--block=1")
    assert found["verdict"] == "right"


IN_TRITON = """
import torch, triton, triton.language as tl
from triton.language.extra import libdevice
@triton.jit
def kernel(x, y, n, HOW: tl.constexpr):
    i = tl.arange(0, 128)
    v = tl.load(x + i, i < n)
    if HOW == "libdevice": r = 1 / (1 + libdevice.exp(-v.to(tl.float32)))
    elif HOW == "wrong": r = tl.sigmoid(-v.to(tl.float32))
    else: r = tl.sigmoid(v.to(tl.float32))
    tl.store(y + i, r * v, i < n)
def run(x, how):
    y = torch.empty_like(x)
    kernel[(1,)](x, y, x.numel(), how)
    return y
def right(x): return run(x, "right")
def wrong(x): return run(x, "wrong")
def by_libdevice(x): return run(x, "libdevice")
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "statuses"),
    [("float32", ["ok", "wrong", "skipped"]), ("bfloat16", ["skipped"] * 3)],
)
def test_what_tritons_interpreter_lacks_is_skipped_and_not_wrong(root, dtype, statuses):
    pytest.importorskip("triton")
    (root / "in_triton.py").write_text(IN_TRITON)
    (root / f"{dtype}.py").write_text(
        "import torch\ndef silu(x): return x * x.sigmoid()\n"
        f"def get_inputs(): return [torch.randn(100, dtype=torch.{dtype})]"
    )
    names = [f"in_triton.py:{name}" for name in ("right", "wrong", "by_libdevice")]
    rows = answer("bench", *names, f"--against={dtype}.py:silu")["rows"]
    found = {row["variant"]: row["status"] for row in rows}
    assert [found[name] for name in names] == statuses


@pytest.mark.slow
def test_a_launcher_that_fails_is_told_how_it_was_called():
    (line,) = answer("bench", "mine.cu:nothing_const", "--against=problem.py:axpy")["failed"]
    assert "with no `arguments`, nothing_const is given x, y, output, N. Then: " in line


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        ("problem.py:axpi", "axpy"),
        ("problem.py", "name its function, as in problem.py:NAME"),
        ("new/a.py:ModelNew", "should also define get_inputs"),
    ],
)
def test_a_mistake_in_the_problem_is_named(problem, message):
    with pytest.raises(UserError, match=message):
        load_operation(find_operation(problem))


@pytest.mark.slow
def test_the_tables_and_the_answer_do_not_load_the_problem(root):
    """Loading it imports PyTorch, which takes seconds in each process."""
    log = root.parent / "loads.txt"
    logs = f"import sys; print('ridgepoint.tables' in sys.modules, file=open('{log}', 'a'))"
    text = FILES["problem.py"].replace("def get_inputs():", f"def get_inputs():\n {logs}\n")
    (root / "logged.py").write_text(text)
    assert answer("bench", "problem.py:renamed", "--against=logged.py:axpy")["verdict"] == "right"
    assert set(log.read_text().split()) == {"False"}


@pytest.mark.slow
def test_a_suite_counts_every_problem():
    found = answer("bench", "new", "--against=level/*.py")
    assert found["suite"] == {"problems": 5, "right": 1, "faster_than": {}}
    assert found["verdict"] == "wrong" and "level/c.py has no solution" in found["unchecked"]


def test_only_a_right_candidate_that_clearly_wins_counts_as_faster():
    recorded = read_measurements(project_root() / RECORDING)
    rows = recorded.timings.query("experiment in ('skinny_bf16', 'many_rows') and mode == 'serial'")
    rows = rows[(rows["kind"] == "own") | (rows["variant"] == "cublaslt")]
    assert suite_of(rows, rows, 3).model_dump() == {
        "problems": 3,
        "right": 2,
        "faster_than": {"cublaslt": 1},
    }
    failed = pd.concat([rows, rows.query("experiment == 'skinny_bf16'").assign(status="wrong")])
    assert (
        str(suite_of(failed, rows, 2))
        == "Of 2 problems: 1 right (50%), 0 faster than cublaslt (0%)."
    )


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (Request(["mine.txt"], "gemm"), "should be like mine.py:softmax"),
        (Request(["none.py:f"], "gemm"), "no file none.py"),
        (Request(["mine.cu"], "gemm"), "name its launcher"),
        (Request(["mine.cu:axpy"], "gemm"), "is a kernel. Give --grid"),
        (Request([], "gemm", ["M=1,024"]), "--shape: found"),
        (Request(["mine.cu:run"], "level/*.py"), "is no folder"),
        (Request([], "level/*.py"), "level/a.py has no solution"),
    ],
    ids=range(7),
)
def test_a_mistake_is_named(request_, message):
    with pytest.raises(UserError, match=message):
        config_of(request_)


SLOW_AXPY = """
import time
def slow(x, y, alpha):
    time.sleep(0.06 * (x.dtype == torch.float64))  # A quick reference is not kept.
    return alpha * x + y
"""


@pytest.mark.slow
def test_an_edit_to_a_cuda_file_keeps_the_references(root):
    (root / "slow.py").write_text(FILES["problem.py"] + SLOW_AXPY)
    kept = []
    for edit in ("", "// An edit."):
        (root / "edited.cu").write_text(FILES["mine.cu"] + edit)
        assert ridgepoint.bench("edited.cu:run", against="slow.py:slow").verdict == "right"
        entries = root.glob("results/cpu/cache/references/*/index.json")
        kept.append({each: each.stat().st_mtime_ns for each in entries})
    assert kept[0] and kept[1] == kept[0]


@pytest.mark.slow
def test_what_is_compiled_ahead_is_the_file_as_it_is_now(root):
    (root / "ahead.cu").write_text('#include "factor.h"\n' + FILES["mine.cu"].replace("3 *", "F *"))
    for factor, comment, verdict in ((3, "", "right"), (4, "//", "wrong"), (3, "", "right")):
        (root / "factor.h").write_text(f"#define F {factor}")
        with (root / "ahead.cu").open("a") as source:
            source.write(comment)
        found = answer("bench", "ahead.cu:run", "--against=problem.py:axpy")
        assert found["verdict"] == verdict
    assert len(list(root.glob("results/cpu/builds/ahead-*.json"))) == 3  # None was made in vain.


@pytest.mark.slow
@pytest.mark.parametrize("takes_several", ["1", ""], ids=["default mode", "exclusive mode"])
def test_a_file_is_timed_whether_or_not_the_card_takes_several_contexts(
    root, cpu, monkeypatch, takes_several
):
    tests = project_root() / "tests"
    monkeypatch.setenv("PYTHONPATH", f"{tests}:{tests / 'support' / 'posing'}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setenv("STAND_IN_TAKES_SEVERAL", takes_several)
    (folder := root / "on_a_card").mkdir(exist_ok=True)
    monkeypatch.chdir(folder)
    shape = f"--shape=n={64 + len(takes_several)}"
    found = answer("bench", "../mine.cu:run", "--against=../problem.py:axpy", shape)
    times = {row["variant"]: row["time_us"] for row in found["rows"]}
    assert found["verdict"] == "right" and times["../mine.cu:run"] == 100


@pytest.mark.slow
def test_a_package_that_fails_to_load_does_not_make_a_candidate_wrong(root, tmp_path, monkeypatch):
    (tmp_path / "broken-1.0.dist-info").mkdir()
    (tmp_path / "broken-1.0.dist-info" / "METADATA").write_text("Name: broken\nVersion: 1.0\n")
    (tmp_path / "broken.py").write_text("import numpy; numpy.no_longer_there")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    (root / "needy.py").write_text("import broken\n" + FILES["problem.py"])
    found = answer("bench", "needy.py:renamed", "--against=problem.py:axpy")
    assert found["verdict"] == "could not tell"
    assert "needs the module broken, which fails to load" in found["unchecked"][0]


@pytest.mark.slow
def test_a_problem_that_kills_its_process_still_gets_an_answer(root):
    (root / "fatal.py").write_text(FILES["problem.py"] + "import os\nget_inputs = os.abort")
    found = answer("bench", "mine.cu:run", "--against=fatal.py:axpy")
    assert found["error"] == "The process that loads the problem died: Aborted."


def test_only_bench_goes_on_where_the_file_system_has_no_locks(monkeypatch):
    """`clear` deletes results, so it must know that no run is using them."""
    monkeypatch.setattr("fcntl.flock", Mock(side_effect=OSError(errno.ENOLCK, "No locks")))
    with without_live_runs(needs_locks=False), pytest.raises(OSError, match="No locks"):
        without_live_runs().__enter__()


def test_it_leaves_the_tables_of_a_run_that_is_under_way_alone():
    with without_live_runs():
        found = answer("bench", "mine.cu:run", "--against=problem.py:axpy")
    assert found["error"] == UNDER_WAY
