"""Damaged and missing files under results/ are made again or named."""

import pytest

from support.scale import KERNEL, LAUNCH, OPERATION


@pytest.mark.slow
def test_a_run_repairs_its_files_and_names_what_it_never_checked(project, cpu):
    project.borrow_builds(cpu)
    project.append("scale/operation.py", OPERATION)
    project.append("mine.cu", KERNEL)
    kernels = {"mine": LAUNCH, "picky": LAUNCH | {"requires": "multiprocessors > 99"}}
    project.configure(
        {"name": "a", "operation": "./scale", "shapes": "4x10", "kernels": kernels}, device="cpu"
    )
    said, folder = project.snakemake("check"), project.results()
    assert "without floors: 2 ok, 2 skipped." in said
    assert "1 not checked:\n  a/picky: needs multiprocessors > 99" in said
    assert "a/picky: needs multiprocessors > 99" in project.snakemake("--dry-run", "check")
    before = project.table("checks").drop(columns="reference_seconds")

    (library,) = folder.glob("builds/mine-*.so")
    library.unlink()
    result = next(folder.glob("measured/checks/*"))
    for file in (folder / ".stamps/current", result, *folder.glob("jobs/*")):
        file.write_text("")
    (table := folder / "checks.parquet").write_bytes(table.read_bytes()[:100])
    said = project.snakemake("check")
    assert all(
        name in said
        for name in (library.name.split(".")[0], result.name, "checks.parquet is damaged")
    )
    assert project.table("checks").drop(columns="reference_seconds").equals(before)

    (sass,) = folder.glob("builds/mine-*.sass")
    whole = sass.read_text()
    sass.write_text(whole[:10])
    assert f"{sass.name} is damaged" in project.snakemake("check")
    assert "EXIT" in whole and sass.read_text() == whole


@pytest.mark.slow
def test_a_users_files_among_the_plots_outlast_runs_in_an_ascii_locale(project, cpu):
    project.borrow_builds(cpu)
    project.append("scale/operation.py", OPERATION)
    project.append("mine.cu", KERNEL)
    project.variables = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    planned = {"name": "a", "operation": "./scale", "shapes": "4x10", "kernels": {"mine": LAUNCH}}
    theirs = ("results/cpu/plots/roofline-before.png", "results/cpu/plots/notes/a.txt")
    for name in theirs:
        project.append(name, "mine")
    project.configure(planned, device="cpu", label="Zoë")
    assert "Traceback" not in project.snakemake()
    project.snakemake("--forcerun", "plot")
    assert "Zo" in project.ridgepoint("runs")
    assert (project.results() / "plots/roofline.png").exists()
    project.configure(planned, device="cpu", label="other")
    project.snakemake("check")
    assert {file.name for file in project.results().glob("plots/*")} == {
        "roofline-before.png",
        "notes",
    }
    assert [(project.root / name).read_text() for name in theirs] == ["mine", "mine"]
