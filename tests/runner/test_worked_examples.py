"""The operations in examples/, through `snakemake`."""

import re
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

from ridgepoint.files import project_root
from support.scale import KERNEL, LAUNCH, OPERATION

EXAMPLES = project_root() / "examples"
FOLDERS = sorted(file.parent.name for file in EXAMPLES.glob("*/operation.py"))


@pytest.mark.parametrize("name", FOLDERS)
def test_each_takes_under_forty_lines_beside_its_kernel(name):
    assert len((EXAMPLES / name / "operation.py").read_text().splitlines()) < 40


@pytest.mark.system
def test_each_is_right_and_on_a_card_timed(project):
    pytest.importorskip("torch"), pytest.importorskip("triton")
    shutil.copytree(EXAMPLES, project.root / "examples")
    project.snakemake("--configfile", "examples/your_kernels.yaml")
    on_cpu = project.results().name == "cpu"
    for table in ("checks",) if on_cpu else ("checks", "timings"):
        rows = project.table(table).query("kind == 'own' and status == 'ok'")
        assert sorted(set(rows["experiment"])) == FOLDERS and len(FOLDERS) == 5
        assert not rows["flags"].str.contains("less_precise|extremes|weak").any()


@pytest.mark.slow
def test_a_mistake_leaves_the_others_their_tables_and_a_changed_input_is_noticed(project):
    reads = (
        "inputs=lambda: __import__('safetensors.numpy').numpy.load_file('.cache/x.safetensors'),"
    )
    project.append("good/operation.py", OPERATION.replace("    flops", f"{reads} flops"))
    project.append("bad/operation.py", OPERATION.replace("2 * x", "x.nothing"))
    project.append("mine.cu", KERNEL)
    (weights := project.root / ".cache/x.safetensors").parent.mkdir()
    save_file({"x": np.ones((2, 5))}, weights)
    same = {"shapes": "2x5", "kernels": {"mine": LAUNCH}}
    project.configure(*({"name": name, "operation": name} | same for name in ("bad", "good")))
    said = project.snakemake("check", succeeds=False)
    assert said.index("bad is left out: bad/operation.py:7") < said.index("Compiling")
    assert set(project.table("checks").query("variant == 'mine'")["status"]) == {"ok"}
    assert project.pending("check") == []
    save_file({"x": np.zeros((2, 5))}, weights)
    assert project.pending("check")


@pytest.mark.system
def test_the_kernels_of_the_guided_search_are_right(project):
    pytest.importorskip("torch"), pytest.importorskip("triton")
    shutil.copytree(EXAMPLES / "search", project.root / "examples/search")
    config = project.root / "examples/search/guided.yaml"
    config.write_text(re.sub(r"trials: \d+", "trials: 3", config.read_text()))
    project.snakemake("check", "--configfile", "examples/search/guided.yaml")
    rows = project.table("checks").query("variant == 'tiled' and status == 'ok'")
    assert rows.groupby("experiment")["params"].nunique().to_dict() == {
        "sgemm": 3,
        "triton_matmul": 3,
    }
