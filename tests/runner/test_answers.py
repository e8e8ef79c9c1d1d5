"""What a program gets from a run: JSON, an exit status, or DataFrames."""

import json
import subprocess
import sys

import jsonschema
import pandas as pd
import pytest

import ridgepoint
from ridgepoint.report.answer import has_a_wrong_row, json_schema
from support.project import Project
from support.scale import OPERATION

pytestmark = pytest.mark.slow

FUNCTIONS = """
def right(x): return 2 * x
def wrong(x): return 3 * x
def rough(x): return (2 * x).astype("f2").astype("f4")
"""


def config(*names, **keys):
    its = {"kind": "own", "arrays": "plain", "on_cpu": True} | keys
    callables = {name: its | {"function": f"mine.py:{name}"} for name in names}
    experiment = {"name": "a", "operation": "./op", "shapes": "4x10", "callables": callables}
    return {"device": "cpu", "experiments": [experiment]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, cpu):
    project = Project(tmp_path_factory.mktemp("answers"))
    project.borrow_builds(cpu)
    project.append("op/operation.py", OPERATION)
    project.append("mine.py", FUNCTIONS)
    (project.root / "results/recorded").rename(project.root / "unused")  # Spares its plots.
    return project.root


def answer(folder, content, *arguments):
    (folder / "config.yaml").write_text(json.dumps(content))
    command = [sys.executable, "-m", "ridgepoint.cli", *arguments, "--json"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=500)
    jsonschema.validate(found := json.loads(done.stdout), json_schema())
    assert done.returncode == ["right", "wrong", "could not tell"].index(found["verdict"])
    return found


def test_a_run_and_a_rerun_give_each_row_and_a_verdict(folder):
    found = answer(folder, both := config("right", "wrong"), "run", "check")
    assert found["verdict"] == "wrong" and len(found["failed"]) == 1
    rows = {row["variant"]: row for row in found["rows"] if not row["edge"]}
    assert {name: row["status"] for name, row in rows.items()} == {"right": "ok", "wrong": "wrong"}
    for name, row in rows.items():
        again = answer(folder, both, "rerun", row["row_id"])
        assert again["verdict"] == name and again["rows"][0].keys() == row.keys()


def test_a_package_that_does_not_import_says_nothing_of_a_function(folder):
    (folder / "too_new.py").write_text("from json import newer\ndef run(x): return newer(x)\n")
    content = config("right")
    content["experiments"][0]["callables"]["right"]["function"] = "too_new.py:run"
    found = answer(folder, content, "run", "check")
    assert found["verdict"] == "could not tell" and "newer" in found["failed"][0]


def test_strict_fails_on_a_flag(folder):
    content = config("rough", tolerance=0.01)
    found = answer(folder, content, "run", "check")
    assert found["verdict"] == "right" and found["flagged"]
    assert answer(folder, content, "run", "--strict", "check")["verdict"] == "wrong"


def test_what_did_not_run_is_never_right_and_shows_no_earlier_rows(folder):
    found = answer(folder, config("right", on_cpu=False), "run", "check")
    assert found["verdict"] == "could not tell" and found["unchecked"]
    found = answer(folder, config("wrong"), "run", "--dry-run", "check")
    assert (found["verdict"], found["rows"]) == ("could not tell", [])
    found = answer(folder, config("right", knid="own"), "run", "check")
    assert (found["verdict"], found["rows"]) == ("could not tell", []) and "knid" in found["error"]


def test_python_gets_the_tables(folder, monkeypatch):
    monkeypatch.chdir(folder)
    result = ridgepoint.run(config("right"))
    assert result.verdict == "right" and result.timings.empty and "time_us" in result.timings
    assert set(result.checks.query("kind == 'own'")["status"]) == {"ok"}
    with pytest.raises(RuntimeError, match="knid"):
        ridgepoint.run(config("right", knid="own"))


@pytest.mark.parametrize(
    ("status", "reason", "is_wrong"),
    [
        ("compile_error", 'k.cu(3): error: identifier "j" is undefined', True),
        ("crashed", "run: an illegal memory access was encountered", True),
        ("compile_error", "k.cu:1:10: fatal error: cute/x.hpp: No such file or directory", False),
        ("crashed", "run: operation not permitted when stream is capturing", False),
        ("crashed", "it cannot be called: run takes 5 arguments", False),
    ],
)
def test_only_a_failure_of_the_code_itself_is_wrong(status, reason, is_wrong):
    rows = pd.DataFrame({"status": ["ok", status], "reason": ["", reason]})
    assert has_a_wrong_row(rows) == is_wrong
