"""Running under compute-sanitizer and ncu: stand-ins for them on the CPU, and the real ones."""

import shutil

import pytest

from ridgepoint.cli.one_row import find_row
from ridgepoint.measure import profilers
from ridgepoint.store.jobs import row_id
from support.scale import KERNEL, LAUNCH, scale

STAND_IN = """#!/bin/bash
echo "options: $*"
while [[ $1 != *python* ]]; do shift; done
echo "========= COMPUTE-SANITIZER"
if "$@"; then echo "========= ERROR SUMMARY: 0 errors"; else
  status=$?
  printf '========= Invalid __global__ read of size 4 bytes\\n=========     at twice+0x70\\n'
  exit $status
fi
"""
STRAYS = KERNEL.replace("2 * x[i]", "2 * x[i] + (n == 10 && x[i + 10] == 1e9f)")


@pytest.fixture
def planned(write):
    write("mine.cu", KERNEL + STRAYS.replace("twice", "strays"))
    kernels = {name: LAUNCH | {"kernel": name} for name in ("twice", "strays")}
    return scale(write, kernels=kernels | {"never": LAUNCH | {"kernel": "twice", "requires": "0"}})


@pytest.fixture
def run(cpu, planned, write, tmp_path, monkeypatch):
    (tmp_path / write("tool", STAND_IN)).chmod(0o755)
    monkeypatch.setattr(profilers, "find_tool", lambda name, is_cpu: tmp_path / "tool")
    run = cpu.plan(planned)
    cpu.cpu(0)
    for build in run.builds:
        cpu.compiled(build.name)
    return run


def test_each_candidate_runs_under_each_sanitizer(cpu, run, capsys):
    runs = list(profilers.sanitizer_runs(run))
    assert [(tool, len(check.cases)) for _, tool, check in runs[:3]] == [
        *(("memcheck", 2), ("racecheck", 1), ("synccheck", 1))
    ]
    clean = [profilers.sanitize(*each, cpu.store, ["0"], 60) for each in runs[::3]]
    never, strays, twice = capsys.readouterr().out.splitlines()
    assert clean == [True, False, True] and twice.endswith("memcheck: clean")
    assert "skipped at every shape" in never
    assert "memcheck: Invalid __global__ read of size 4 bytes, twice+0x70. See " in strays


def test_a_sanitizer_that_hangs_is_ended(cpu, run, write, capsys):
    write("tool", "#!/bin/bash\nsleep 60")
    assert not profilers.sanitize(*next(profilers.sanitizer_runs(run)), cpu.store, ["0"], 0.01)
    assert "did not finish in 0.2 s" in capsys.readouterr().out


def test_ncu_gets_one_row_and_leaves_the_clocks_alone(cpu, run, tmp_path, capfd):
    (check,) = run.experiments[0].checks
    name, _, alone, _ = find_row(run, row_id("test", check.cases[0], check.candidates[-1]))
    assert name == 'test/twice {"nvcc_flags": ""} at 4x10'
    assert profilers.profile(alone, cpu.store, ["0"], 60, tmp_path / "profile")
    said = capfd.readouterr().out
    assert "--clock-control none" in said and said.count("Calling it") == 1


@pytest.mark.gpu
@pytest.mark.skipif(
    not (shutil.which("compute-sanitizer") and shutil.which("ncu")), reason="needs the CUDA toolkit"
)
def test_the_real_tools_see_a_stray_read_that_the_checks_cannot(project, planned, tmp_path):
    shutil.copy("mine.cu", project.root)
    project.configure(planned | {"operation": "../scale"})
    project.snakemake("check")
    row = project.table("checks").query("variant == 'twice' and not edge")["row_id"].item()
    said = project.snakemake("sanitize", "--config", "only=test/strays", succeeds=False)
    assert "memcheck: Invalid __global__ read" in said and "racecheck: clean" in said
    assert "serial: " in project.ridgepoint("rerun", row)
    assert "Duration" in project.ridgepoint("rerun", row, "--ncu")
