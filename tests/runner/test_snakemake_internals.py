"""Holds what we assume of Snakemake's internals against the installed Snakemake."""

import os
import subprocess
import sys
from pathlib import Path

from ridgepoint.files import python_path
from ridgepoint.runner.resume import clear_after_dead_runs
from ridgepoint.runner.snakemake_internals import incomplete_files, locks
from ridgepoint.store.layout import Store

SECOND = """
from ridgepoint.runner.resume import Store, clear_after_dead_runs
clear_after_dead_runs(Store(Path("results/cpu")))
rule ours:
    output: touch("results/cpu/ours")
"""
KILLED = """
import os
rule a:
    output: "results/cpu/it's ours", "theirs"
    params: pid=os.getpid()
    shell: "touch {output:q}; kill -9 {params.pid}"
"""
PLAIN = 'rule a:\n    output: "a"\n    shell: "touch a"\n'
HIDING = "from ridgepoint.runner.snakemake_internals import hide_reasons\nhide_reasons()\n"


def snakemake(*arguments):
    command = [sys.executable, "-m", "snakemake", "--cores", "1", *arguments]
    variables = os.environ | {"PYTHONPATH": python_path()}
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120)
    return done.stdout + done.stderr


def test_what_a_killed_run_leaves_is_seen_and_only_ours_is_cleared(write):
    write("Snakefile", KILLED)
    assert not locks()
    snakemake()
    assert [Path("theirs") in paths for paths in locks().values()].count(True) == 1
    assert set(incomplete_files()) == {Path("results/cpu/it's ours"), Path("theirs")}
    clear_after_dead_runs(Store(Path("results/cpu")))
    assert not locks() and list(incomplete_files()) == [Path("theirs")]
    assert Path("results/cpu/it's ours").exists()


def test_another_workflows_lock_stays(write):
    write("Snakefile", KILLED.replace("results/cpu/it's ours", "results/theirs too"))
    snakemake()
    theirs = locks()
    ours = write(".snakemake/locks/1.output.lock", "results/cpu/checks.parquet\n")
    clear_after_dead_runs(Store(Path("results/cpu")))
    assert theirs and locks() == theirs and not Path(ours).exists()


def test_a_second_run_is_told_that_the_first_is_alive(write):
    clear_after_dead_runs(Store(Path("results/cpu")))
    lock = write(".snakemake/locks/0.output.lock", "results/cpu/ours\n")
    write("Snakefile", SECOND)
    said = snakemake()
    assert "A run is under way" in said and "--unlock" not in said and Path(lock).exists()
    assert "under way" not in snakemake("--dry-run")


def test_reasons_can_be_hidden(write):
    write("Snakefile", PLAIN)
    assert "reason:" in snakemake("--dry-run").lower()
    write("Snakefile", HIDING + PLAIN)
    said = snakemake("--dry-run")
    assert "rule a:" in said and "reason:" not in said.lower()


def test_the_schedulers_timers_can_be_cancelled(write):
    counting = """
import threading
from ridgepoint.runner.snakemake_internals import cancel_timers
def waiting():
    timers = (t for t in threading.enumerate() if isinstance(t, threading.Timer))
    return any(not timer.finished.is_set() for timer in timers)
onsuccess:
    print("before", waiting())
    cancel_timers()
    print("after", waiting())
"""
    write("Snakefile", counting + PLAIN)
    said = snakemake("--max-jobs-per-timespan", "100/1m")
    assert "before True" in said and "after False" in said
