import base64
import shutil

import pytest

from support.lab import experiment

HOST = """
import ridgepoint

configfile: "config.yaml"

module benchmark:
    snakefile: ridgepoint.snakefile()
    config: config["benchmark"]

use rule * from benchmark as benchmark_*

rule count:
    default_target: True
    input: rules.benchmark_all.input
    output: "rows.txt"
    shell: "grep --count naive results/cpu/checks.csv > {output}"
"""


@pytest.mark.slow
def test_another_workflow_uses_ours_and_keeps_its_own_config_and_state(project, cpu):
    shutil.rmtree(project.root / "results/recorded")
    project.borrow_builds(cpu)
    floors = {"floor_vector": {"block_size": 32}, "floor_bulk": {"stages": 2}}
    project.configure(experiment((2, 16, 16), variants={"naive": {"block_size": 32}} | floors))
    project.append("host/Snakefile", HOST)
    project.append(
        "host/config.yaml", "own_key: 1\nbenchmark: {configfile: ../config.yaml, device: cpu}"
    )
    project.append(
        mark := f"host/.snakemake/incomplete/{base64.urlsafe_b64encode(b'own').decode()}", "{}"
    )
    (project.root / "results").rename(project.root / "host/results")
    project.snakemake("--snakefile", "host/Snakefile", "--directory", "host")
    assert (project.root / "host/rows.txt").read_text() == "8\n"
    assert (project.root / mark).exists()
