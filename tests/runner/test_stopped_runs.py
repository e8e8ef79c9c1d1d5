"""Real runs that are interrupted, killed or left without disk, and the plain run after them."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import termios
import time
from contextlib import suppress

import psutil
import pytest

from support.project import Project
from support.scale import KERNEL, LAUNCH, OPERATION

pytestmark = pytest.mark.system

# Holds the check of the second shape, for as long as the file `hold` is there.
PEER = """
import os, pathlib, time
def holds(x, M):
    while M == 2 and os.path.exists("hold"):
        pathlib.Path("held").write_text(str(os.getpid()))
        time.sleep(0.2)
    return 2 * x
"""


def configure(project, label, sizes=(1, 2)):
    peer = {"function": "peers.py:holds", "arrays": "plain", "on_cpu": True}
    planned = {"name": "test", "operation": "scale", "shapes": {"M": sizes, "N": 8}}
    planned |= {"kernels": {"mine": LAUNCH}, "callables": {"holds": peer}}
    floors = {"floor_vector": {"block_size": 32}, "floor_bulk": {"stages": 2}}
    project.configure(planned | {"variants": floors}, device="cpu", label=label)


@pytest.fixture(scope="module")
def project(tmp_path_factory, cpu):
    project = Project(tmp_path_factory.mktemp("stopped") / "a project")
    shutil.rmtree(project.root / "results/recorded")
    project.borrow_builds(cpu)
    for name, text in {
        "scale/operation.py": OPERATION,
        "mine.cu": KERNEL,
        "peers.py": PEER,
    }.items():
        project.append(name, text)
    configure(project, "first", [7])
    project.snakemake()
    return project


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def start(project):
    """Tests that a script started in the background ignore Ctrl-C, and so would their children."""
    return subprocess.Popen(
        project.command(),
        cwd=project.root,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def assert_complete(project):
    checks = project.table("checks").query("not edge and kind != 'floor'")
    assert list(checks["status"]) == ["ok"] * 4 and set(checks["M"]) == {1, 2}
    assert (project.results() / "report.html").exists()
    assert not [*project.results().rglob(".partial*"), *project.results().glob("outdated")]


def test_a_run_is_stopped_in_a_check_then_at_each_other_stage_and_carries_on(project):
    configure(project, "stopped")
    results, held = project.results(), project.root / "held"
    (project.root / "hold").touch()
    run = start(project)
    try:
        worker = int(wait_for(lambda: held.exists() and held.read_text()))
        said = project.snakemake(succeeds=False)
        assert "A run is under way" in said and "--unlock" not in said
        assert not (results / "checks.parquet").exists() and not (results / "plots").exists()
        assert (results / "outdated" / "checks.parquet").exists()
        os.killpg(run.pid, signal.SIGINT)
        wait_for(lambda: run.poll() is not None and is_gone(worker))
    finally:
        (project.root / "hold").unlink()

    finished = {}
    for stage in ("measure", "aggregate", "plot"):
        finished |= {p: p.stat().st_mtime_ns for p in results.glob("measured/*/[!.]*")}
        run = start(project)
        wait_for(lambda run=run, stage=stage: is_running(run, stage))
        os.killpg(run.pid, signal.SIGKILL)
        run.wait()
        assert list(project.root.glob(".snakemake/locks/*"))
        assert not (results / "report.html").exists()
    project.snakemake()
    assert_complete(project)
    assert {path: path.stat().st_mtime_ns for path in finished} == finished


@pytest.mark.parametrize("ending", [None, signal.SIGKILL, signal.SIGINT])
def test_no_process_outlives_the_run(project, ending):
    """Only Snakemake itself gets the signal."""
    configure(project, f"ended by {ending}")
    (hold := project.root / "hold").touch()
    (held := project.root / "held").unlink(missing_ok=True)
    run = start(project)
    try:
        worker = int(wait_for(lambda: held.exists() and held.read_text()))
        family = [child.pid for child in psutil.Process(run.pid).children(recursive=True)]
        assert worker in family
        run.send_signal(ending) if ending else hold.unlink()
        if ending == signal.SIGINT:  # Snakemake lets its running jobs finish.
            hold.unlink()
        run.wait(120)
        wait_for(lambda: all(map(is_gone, family)))
    finally:
        hold.unlink(missing_ok=True)


def test_a_terminal_gets_a_bar_and_a_summary_within_100_columns(project):
    configure(project, "on a terminal")
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (50, 200))
    variables = os.environ | {"TERM": "xterm"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    run, said = subprocess.Popen(project.command(), cwd=project.root, env=variables, **streams), b""
    os.close(theirs)
    with suppress(OSError):
        while more := os.read(ours, 4096):
            said += more
    lines = re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", said.decode()).splitlines()
    assert run.wait() == 0 and max(map(len, lines)) <= 100 and said.count(b"\n") < 20
    assert any(re.search(r"\d+/\d+ \d\d:\d\d left \w+", line) for line in lines)
    assert lines[-1].startswith("Plots: ")


def is_running(run, verb):
    assert run.poll() is None
    try:
        return any(verb in child.cmdline() for child in psutil.Process(run.pid).children(True))
    except psutil.Error:
        return False


def test_a_killed_compiler_is_not_taken_for_a_compile_error(project):
    configure(project, "stopped")
    project.append("mine.cu", "\n")
    run = start(project)
    wait_for(lambda: is_running(run, "--cubin"))
    for child in psutil.Process(run.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if child.name() == "nvcc":
                child.kill()
    assert run.wait(120) != 0
    project.snakemake("compile")
    assert set(project.table("builds")["status"]) == {"ok"}


def test_a_run_carries_on_once_a_full_disk_has_room(project):
    private = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*private, "mount", "-t", "tmpfs", "none", project.root]).returncode:
        pytest.skip("needs user namespaces, to mount a small disk")
    configure(project, "full")
    snakemake = shlex.join(project.command())
    script = f"""
        mv results kept && mkdir results && mount -t tmpfs -o size=64m none results
        cp -a kept/. results
        for room in 0 40; do
            cat /dev/zero > results/filler 2> /dev/null || truncate -s -${{room}}K results/filler
            if {snakemake}; then exit 1; fi
        done
        rm results/filler
        {snakemake}
        rm -r kept && cp -a results kept && umount results && rmdir results && mv kept results
    """
    said = project.run([*private, "bash", "-ec", script])
    assert "No space left on device" in said
    assert_complete(project)
