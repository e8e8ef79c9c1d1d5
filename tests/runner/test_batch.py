"""The runner that a recording uses in place of Snakemake."""

import subprocess
import sys

from ridgepoint.device.probe import FoundDevice
from ridgepoint.files import read_json
from ridgepoint.runner.batch import _measure_stage
from ridgepoint.spec.card import CPU
from support.scale import scale


def test_stations_share_the_jobs_and_go_on_past_one_that_fails(cpu, write, capfd):
    run = cpu.plan(scale(write))
    for build in run.builds:
        cpu.compiled(build.name)
    cpu.cpu(0)
    keys = ["missing", *run.checks]
    for at_once in (1, 2):
        _measure_stage(cpu.store, 60, FoundDevice(CPU), "checks", keys, at_once)
        for key in run.checks:
            result = cpu.store.measured("checks", key)
            assert "ok" in {row["status"] for row in read_json(result)["rows"]}
            result.unlink()
        assert "missing" in capfd.readouterr().err


def test_all_that_a_server_prepares_for_its_workers_exists():
    """A server ignores a preparation that fails, and each worker would then import it anew."""
    lists = "*for_measuring(()), *for_compiling(), *for_tables(), *for_plots()"
    code = f"from ridgepoint.runner.preloading import *; [each() for each in ({lists})]"
    subprocess.run([sys.executable, "-c", code], check=True)
