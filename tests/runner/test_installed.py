"""The package outside its checkout, in a new environment that has no CUDA toolkit on its PATH."""

import os
import re
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from ridgepoint.files import project_root

pytestmark = pytest.mark.system

SMALL = """
device: cpu
experiments:
  - {name: small, operation: gemm, shapes: 3x16x32, variants: [naive]}
"""


def run(*command, cwd=None, **variables):
    environment = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "CUDA_HOME")}
    done = subprocess.run(
        command, cwd=cwd, env=environment | variables, capture_output=True, text=True, timeout=1200
    )
    assert done.returncode == 0, (done.stdout + done.stderr)[-6000:]
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """With the files as they are now, committed or not."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("workflow", "kernels", "results/recorded"):
        shutil.copytree(project_root() / name, folder / name)
    for name in (
        "Snakefile",
        "config.yaml",
        "pyproject.toml",
        "README.md",
        "LICENSE",
        ".gitignore",
    ):
        shutil.copy(project_root() / name, folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in (["init"], ["add", "."], ["commit", "-m", "all"]):
        run(*git, *words, cwd=folder)
    return folder


def test_a_new_user_gets_from_a_wheel_or_a_git_url_to_a_report(repository, tmp_path):
    venv, work, tools = tmp_path / "venv", tmp_path / "an empty folder", tmp_path / "bin"
    tools.mkdir(), work.mkdir()
    for folder in filter(os.path.isdir, os.environ["PATH"].split(os.pathsep)):
        for entry in os.scandir(folder):
            is_ours = re.match("nv|cuda|ptxas|snakemake|ridgepoint", entry.name)
            if not is_ours and not (tools / entry.name).is_symlink():
                (tools / entry.name).symlink_to(entry.path)
    path = f"{venv / 'bin'}{os.pathsep}{tools}"
    run(sys.executable, "-m", "venv", venv)
    pip = [venv / "bin" / "python", "-m", "pip", "--quiet"]
    run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, repository)
    pins = ["--constraint", project_root() / "requirements.txt"]
    run(*pip, "install", *pins, *tmp_path.glob("ridgepoint-*.whl"), PATH=path)

    def user(*command):
        return run(*command, cwd=work, PATH=path, XDG_CACHE_HOME=str(tmp_path))

    said = user("ridgepoint", "doctor")
    assert re.search(f"nvcc .* at {venv}", said) and "the first run builds it" in said
    user("ridgepoint", "init")
    assert "To do:" in user("snakemake", "--dry-run")
    (work / "config.yaml").write_text(SMALL)
    assert "Building PyCUDA" in user("ridgepoint", "run")
    checks = pd.read_csv(work / "results/cpu/checks.csv")
    assert set(checks.query("variant == 'naive'")["status"]) == {"ok"}
    assert "Recorded on NVIDIA H100" in (work / "results/cpu/report.html").read_text()

    run(*pip, "install", "--force-reinstall", "--no-deps", f"git+{repository.as_uri()}", PATH=path)
    assert "Nothing to be done" in user("snakemake", "--cores", "1")
    commit = user("python", "-c", "from ridgepoint.store.provenance import commit; print(commit())")
    assert run("git", "rev-parse", "HEAD", cwd=repository).startswith(commit.strip())
