import os

from ridgepoint.build import toolchain
from ridgepoint.cli import doctor


def test_init_overwrites_nothing_and_what_it_writes_plans_the_default_run(project):
    assert "exists already, and nothing was written" in project.ridgepoint("init", succeeds=False)
    project.ridgepoint("init", "new folder", "--ours")
    project.root, default = project.root / "new folder", project.snakemake("--dry-run")
    said = project.ridgepoint("run", "--dry-run")
    assert default.splitlines()[0] in said and "Drawing the plots" in said
    said = project.ridgepoint("run", "--dry-run", "--config", "only=lora_fp32", "--", "compile")
    assert "Compiling" in said and "Drawing the plots" not in said
    project.append("tabs.yaml", "seed: 1\n\tlabel: a\n")
    assert "tabs.yaml:2" in project.ridgepoint("run", "--configfile", "tabs.yaml", succeeds=False)


def test_init_starts_with_one_kernel(project):
    project.ridgepoint("init", "small")
    project.root = project.root / "small"
    said = project.ridgepoint("run", "--dry-run")
    assert "Checking mine at" in said and "gemm" not in said


def test_the_doctor_tells_what_is_needed_from_what_is_optional(monkeypatch):
    assert "MISSING" not in {finding.state for finding in doctor.findings()}
    monkeypatch.setitem(os.environ, "PATH", "")
    toolchain.host_compiler_version.cache_clear()
    states = {finding.name: finding.state for finding in doctor.findings()}
    assert (states["g++"], states["SLURM"], states["Python"]) == ("MISSING", "absent", "ok")
