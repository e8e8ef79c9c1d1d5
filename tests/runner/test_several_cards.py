"""Whole runs with times, on stand-ins for GPUs: on one host, and through a real SLURM."""

import json
import os
import re
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pytest

from ridgepoint.tables.schema import read_table
from support.lab import experiment
from support.project import Project

pytestmark = pytest.mark.system

CARD = {"name": "Stand-in GPU", "arch": "sm_90"}
VARIANTS = {
    "naive": {"block_size": 32},
    "floor_vector": {"block_size": 32},
    "floor_bulk": {"stages": 2},
}


def configure(project, sizes, **keys):
    planned = experiment((sizes, 16, 16), variants=VARIANTS, peers=[], modes="serial")
    project.configure(planned, budget_s=60, **keys)  # Equal samples end a race long before.


@pytest.fixture
def project(tmp_path, cpu):
    project = Project(tmp_path / "project")
    shutil.rmtree(project.root / "results/recorded")
    project.borrow_builds(cpu, "stand-in-gpu")
    tests = Path(__file__).parents[1]
    project.paths += [tests, tests / "support" / "posing"]
    project.variables["CUDA_VISIBLE_DEVICES"] = ""
    return project


def test_races_spread_over_the_cards_and_runs_are_kept_until_they_are_cleared(project):
    project.variables["CUDA_VISIBLE_DEVICES"] = "0,1"
    configure(project, [1, 2, 3])
    project.snakemake("--cores", "4")
    timings, provenance = read_table(project.results() / "timings.parquet")
    assert set(timings["status"]) == {"ok"} and len(provenance["gpus"]) == 2
    assert len(json.loads((project.results() / "dispatch.json").read_text())["entries"]) == 3

    configure(project, [3, 4], label="second")
    project.snakemake()
    assert re.findall(r"stand-in-gpu +(\w+)", project.ridgepoint("runs")) == ["second", "first"]
    said = project.ridgepoint("compare", "previous", "latest")
    assert all(count in said for count in ("removed: 2", "same: 1", "added: 1"))
    assert "ok" in project.ridgepoint("rerun", project.table("timings")["row_id"].iloc[-1])

    assert "Old runs: 1" in project.ridgepoint("clear", succeeds=False)  # Nobody said yes.
    project.ridgepoint("compare", "first", "second")
    project.ridgepoint("clear", "--yes")
    assert "names no run" in project.ridgepoint("compare", "first", "second", succeeds=False)
    assert len(list(project.results().glob("measured/races/*"))) == 2
    assert "Nothing to be done" in project.snakemake()


def test_with_one_core_the_card_starts_before_the_last_compile_and_compiles_take_turns(project):
    project.variables["CUDA_VISIBLE_DEVICES"] = "0"
    sizes = {"block_size": 32, "nvcc_flags": [f"-DUNUSED={i}" for i in range(3)]}
    project.configure(experiment((1, 16, 16), variants=VARIANTS | {"naive": sizes}, peers=[]))
    said = project.snakemake("--cores", "1")
    assert said.index("Measuring the roofs") < said.rindex("Compiling naive")
    names = re.findall(r"Compiling (naive-\w+)", said)
    results = [project.results() / f"builds/{name}.json" for name in names]
    assert len(results) == 3
    ours = [(p.stat().st_mtime, json.loads(p.read_text())["compile_seconds"]) for p in results]
    assert all(end <= later - took for (end, _), (later, took) in pairwise(sorted(ours)))


def test_the_leaders_are_profiled_once_and_their_counters_do_not_outlast_an_edit(project):
    project.variables["CUDA_VISIBLE_DEVICES"] = "0"
    configure(project, [2])
    if not shutil.which("ncu"):
        assert "ncu is not on PATH" in project.snakemake("profile", succeeds=False)
    script = Path(__file__).parents[1] / "support" / "ncu.py"
    project.append("tools/ncu", f'#!/bin/sh\nexec {sys.executable} {script} "$@"')
    (project.root / "tools/ncu").chmod(0o755)
    project.variables |= {"PATH": str(project.root / "tools"), "NCU_SAYS": "ERR_NVGPUCTRPERM - no"}
    said = project.snakemake("profile", succeeds=False)
    assert said.splitlines()[-1].startswith("ncu may not read this GPU's counters")

    project.variables["NCU_SAYS"] = ""
    assert "long scoreboard 59%" in project.snakemake("profile")
    (row,) = project.table("profiles").to_dict("records")
    assert (row["variant"], row["launches"], row["profiled_us"]) == ("naive", 2, 4)
    assert row["moved_over_useful"] == 2048 / row["bytes"] and row["l2_hit_rate"] == 0.3
    assert (row["achieved_occupancy"], row["bank_conflict_share"]) == (0.5, 0.25)
    assert pd.isna(row["tensor_pipe_share"])
    page = project.results() / "report.html"
    assert "warps wait most for global memory" in page.read_text()
    project.snakemake("profile")
    assert (project.root / "ncu-calls").read_text() == "called\n"

    project.append("kernels/gemm_fp8/naive.cu", "// edited\n")
    project.snakemake()
    assert "warps wait" not in page.read_text() and not list(project.results().glob("profiles.*"))


def test_after_an_edit_the_floors_leaders_race_again_and_the_others_do_not(project):
    project.variables["CUDA_VISIBLE_DEVICES"] = "0"
    variants = VARIANTS | {"floor_vector": {"block_size": [32, 64, 96, 128, 160, 192, 224]}}
    planned = experiment((1, 16, 16), variants=variants, peers=[], modes="serial")
    project.configure(planned, budget_s=60)
    project.snakemake()
    before = project.table("timings").query("kind == 'floor'").set_index("row_id")
    project.append("kernels/gemm_fp8/naive.cu", "// edited\n")
    project.snakemake()
    after = project.table("timings").query("kind == 'floor'").set_index("row_id")
    assert set(before["status"]) == {"ok"} and set(after.index) == set(before.index)
    assert (
        set(after.query("status == 'ok'").index)
        == set(before.query("finalist").index)
        != set(before.index)
    )


def test_a_job_on_another_card_than_the_declared_one_refuses(project):
    project.variables["CUDA_VISIBLE_DEVICES"] = "0"
    configure(project, [1], card=CARD | {"name": "stand-in gpu"})
    said = project.snakemake("check", succeeds=False)
    assert "planned for stand-in gpu (sm_90a), but this job has Stand-in GPU (sm_90a)" in said
    assert not list(project.results().glob("measured/*/*"))


@pytest.mark.skipif(
    os.geteuid() != 0 or not all(map(shutil.which, ("slurmctld", "munged", "ip"))),
    reason="needs root, and Debian's slurm-wlm, munge and iproute2",
)
def test_a_login_node_without_a_gpu_sends_compiles_and_races_to_slurm(project, tmp_path):
    if subprocess.run(["unshare", "--net", "--mount", "true"]).returncode:
        pytest.skip("needs namespaces of its own, to keep the daemons to itself")
    configure(project, [1], card=CARD)
    script = Path(__file__).parents[1] / "support" / "slurm.sh"
    options = ["--executor", "slurm", "--jobs", "4", "--slurm-status-command", "squeue"]
    options += [
        "--slurm-init-seconds-before-status-checks",
        "2",
        "--seconds-between-status-checks",
        "2",
    ]
    project.run(
        ["unshare", "--net", "--mount", "bash", script, tmp_path, *project.command(*options)]
    )

    jobs = (tmp_path / "jobs").read_text().splitlines()
    assert {
        (re.search(r"Comment=rule_([a-z]+)", job)[1], "gpu" in job.split("TRES")[-1])
        for job in jobs
    } == {
        ("compile", False),
        ("check", True),
        ("time", True),
        ("measure", True),
    }
    timings, provenance = read_table(project.root / "results/stand-in-gpu/timings.parquet")
    assert set(timings["status"]) == {"ok"} and provenance["card"]["driver"] == "580.1"


def test_a_guided_search_ends_in_a_race_and_a_plot_and_is_not_repeated(project):
    project.variables["CUDA_VISIBLE_DEVICES"] = "0"
    variants = VARIANTS | {"naive": {"block_size": list(range(32, 513, 32))}}
    search = {"strategy": "guided", "trials": 8}
    planned = experiment((1, 16, 16), variants=variants, peers=[], modes="serial", search=search)
    project.configure(planned, budget_s=60)
    assert project.snakemake().count("Searching at") == 2
    ours = project.table("timings").query("variant == 'naive'")
    assert list(ours["status"]) == ["ok"] * 5
    assert (project.results() / "plots/search-test.svg").read_text().count('class="point"') == 8
    said = project.snakemake()
    assert "Nothing to be done" in said and "Searching at" not in said
