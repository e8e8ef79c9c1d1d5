"""What users made with the first release, commit 3a6222f, keeps working. `data/` never changes."""

import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from ridgepoint import calls
from ridgepoint.catalog.loading import load_operation
from ridgepoint.cli import make_app
from ridgepoint.config.layers import plain_value, read_layer
from ridgepoint.config.models import validate
from ridgepoint.measure.timing.statistics import METHOD_VERSION
from ridgepoint.plan.planner import plan_run
from ridgepoint.spec.card import Card
from ridgepoint.store.dispatch import read_dispatch_table
from ridgepoint.store.layout import recorded_runs
from ridgepoint.tables.dispatch import dispatch_table
from ridgepoint.tables.migration import with_all_options
from ridgepoint.tables.schema import read_table, write_table
from support.driver import pose_as_cupy, run_with_driver, skip_the_check_of_argument_sizes
from support.scale import outcomes

DATA = Path(__file__).with_name("data")
H100 = Card("NVIDIA H100 80GB HBM3", "sm_90a", 132, 50 << 20, 227 << 10, "")
DEVICE = Path("results", H100.slug)


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """`results/` with two kept runs and an unfinished one, and `tables/` of the second."""
    monkeypatch.chdir(tmp_path)
    subprocess.run(["tar", "--no-same-owner", "-xzf", DATA / "results.tar.gz"], check=True)


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(DATA / "user", tmp_path / "user"))


def ridgepoint(*arguments):
    result = CliRunner().invoke(make_app(), arguments)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.mark.parametrize("name", ["builds", "checks", "timings", "samples", "roofs"])
def test_its_tables_open_whole(stored, name):
    as_written = pq.read_table(f"tables/{name}.parquet").to_pandas()
    rows, provenance = read_table(Path(f"tables/{name}.parquet"))
    assert len(rows) > 0 and rows[as_written.columns].equals(as_written)
    assert provenance["commits"] == ["3a6222f"] and "harness/floor_bulk.cu" in provenance["sources"]


def test_its_decisions_become_data(stored):
    timings, provenance = read_table(Path("tables/timings.parquet"))
    stream_k = timings[timings["params"].str.contains("stream_k")]
    assert stream_k["splits_k"].all() and set(stream_k["atomic"]) == {False, True}
    assert {json.loads(text)["schedule"] for text in stream_k["decided"]} == {"stream_k"}
    assert dispatch_table(timings, provenance) == read_dispatch_table(Path("tables/dispatch.json"))


def test_its_cases_are_matched_with_todays_which_have_more_options(stored):
    options = set(with_all_options(read_table(Path("tables/timings.parquet"))[0])["options"])
    assert list(map(json.loads, options)) == [load_operation("gemm_fp8").case(1, 1, 1).options]
    for folder in recorded_runs():
        rows = with_all_options(read_table(folder / "timings.parquet")[0])
        for operation, text in set(zip(rows["operation"], rows["options"], strict=True)):
            assert json.loads(text).keys() == load_operation(operation).options.keys()


def test_its_runs_are_listed_and_compared(stored):
    assert [line.split()[-1] for line in ridgepoint("runs").splitlines()] == ["second", "first"]
    for names in (("first", "second"), ("previous", "tables")):
        said = ridgepoint("compare", *names, "--threshold", "10")
        assert "Regressions past 10%: 0" in said
        answer = CliRunner().invoke(make_app(), ["compare", *names, "--json"]).stdout
        ours = [row for row in json.loads(answer)["rows"] if row["variant"] == "tma_wgmma"]
        assert len(ours) == 4 and all(row["ratio"] for row in ours)


def test_clear_keeps_its_newest_run_and_its_unfinished_one(stored):
    def count(stage):
        return len(list(DEVICE.glob(f"measured/{stage}/*")))

    builds = set(DEVICE.glob("builds/*"))
    assert (count("checks"), count("races")) == (6, 2)
    assert "Old runs: 1" in ridgepoint("clear", "--yes")
    assert (count("checks"), count("races")) == (4, 1) and set(DEVICE.glob("builds/*")) == builds
    assert ridgepoint("runs").split()[-1] == "second"
    ridgepoint("compare", "second", "tables")


def a_call_through(path):
    from ridgepoint.device import probe

    skip_the_check_of_argument_sizes()
    table = json.loads(Path(path).read_text())
    probe.cublas_version = lambda: table["versions"]["cublas"]
    cupy, context = pose_as_cupy(), calls.open_context(0, table=path)
    shapes = {"e4m3": [(16, 4096), (1024, 4096)], "fp32": [(1,), (1,)], "bf16": [(16, 1024)]}
    x, w, *rest = (cupy.ndarray(shape, dtype) for dtype in shapes for shape in shapes[dtype])
    anything = {"chained": True, "atomic": True}
    choice = calls.prepare(calls.gemm_fp8, context, x, calls.Packed(w), *rest, **anything)
    best = table["entries"][0]["ranking"][0]
    assert (choice.source, choice.variant) == ("table", "tma_wgmma")
    defaults = load_operation("gemm_fp8").dispatchable["tma_wgmma"].defaults  # Of later parameters.
    assert choice.params == defaults | best["params"] | {"consumers": "cooperative"}


def test_its_dispatch_table_serves_a_call(stored, driver):
    run_with_driver(driver, a_call_through, "tables/dispatch.json")


@pytest.mark.parametrize(
    ("name", "races"),
    [
        ("default", 25),
        ("full", 51),
        ("model_layers", 32),
        ("recorded_h200", 25),
        ("transformer", 13),
        ("waves", 11),
        ("wide_sweep", 6),
    ],
)
def test_its_configs_plan(name, races):
    config = validate([read_layer(DATA / "configs" / f"{name}.yaml")])
    assert len(plan_run(config, H100, {"nvcc": ""}).races) == races


@pytest.mark.parametrize("name", [path.name for path in sorted(DATA.glob("user/my_*"))] + ["gain"])
@pytest.mark.slow
def test_its_starters_are_right(lab, user, name):
    (planned,) = plain_value(read_layer(Path(name, "config.yaml")).content["experiments"])
    assert "ok: " in (found := set(outcomes(lab.rows_of(planned, edge=True)).values()))
    assert all(outcome.startswith(("ok", "skipped: needs")) for outcome in found)


def test_its_tutorials_operation_is_right(lab, user):
    rows = lab.rows_of({"name": "a", "operation": "./rmsnorm", "shapes": "3x260"})
    assert [row["status"] for row in rows if row["kind"] == "own"] == ["ok"] * 6


def test_its_snakefile_plans(user):
    command = [sys.executable, "-m", "snakemake", "--dry-run", "--configfile", "gain/config.yaml"]
    assert "Checking gain at" in subprocess.check_output(command, text=True)


def test_its_program_runs(cpu, tmp_path, monkeypatch, capsys):
    (tmp_path / "ridgepoint").mkdir()
    (tmp_path / "ridgepoint" / "cpu").symlink_to(cpu.store.root)  # It holds most of the builds.
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    runpy.run_path(str(DATA / "user" / "program.py"))
    assert capsys.readouterr().out == (DATA / "program.out").read_text()


@pytest.mark.parametrize(
    ("file", "content", "said"),
    [
        ("config.yaml", "", "config.yaml is damaged"),
        ("timings.parquet", "checks.parquet", "timings.parquet holds some other table"),
        ("timings.parquet", "config.yaml", "timings.parquet cannot be read as a table"),
    ],
)
def test_a_damaged_run_is_no_regression(stored, file, content, said):
    Path("tables", file).write_bytes((content and Path("tables", content).read_bytes()) or b"")
    result = CliRunner().invoke(make_app(), ["compare", "first", "tables"])
    assert result.exit_code == 2 and said in result.output


@pytest.mark.parametrize("names", [["", "first"], ["first", ""]])
def test_an_empty_name_is_no_run(stored, names):
    result = CliRunner().invoke(make_app(), ["compare", *names])
    assert result.exit_code == 2 and "name is empty" in result.output


def test_a_run_whose_manifest_is_damaged_is_named_and_still_found(stored):
    for manifest in DEVICE.glob("runs/*.json"):
        manifest.write_text("")
    assert (
        ridgepoint("compare", "first", "second", "--threshold", "10").count("json is damaged") >= 2
    )
    (DEVICE / ".stamps" / "current").write_text("")
    result = CliRunner().invoke(make_app(), ["clear", "--yes"])
    assert "current is damaged" in str(result.exception)


def test_its_method_is_known_to_differ(stored):
    timings, provenance = read_table(Path("tables/timings.parquet"))
    shutil.copytree("tables", "today")
    rows = (
        timings.assign(cache="cold").astype(object).where(timings.notna(), None).to_dict("records")
    )
    write_table(Path("today/timings.parquet"), rows, provenance | {"method": METHOD_VERSION})
    result = CliRunner().invoke(make_app(), ["compare", "tables", "today"])
    assert result.exit_code == 2 and "versions of the timing method (1 and 2)" in result.output
