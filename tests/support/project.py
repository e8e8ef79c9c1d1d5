"""A copy of the project, used as a user would: through `snakemake`."""

import json
import os
import re
import shutil
import subprocess
import sys

import pandas as pd

from ridgepoint.files import project_root


class Project:
    def __init__(self, root):
        self.root = root
        for name in ("workflow", "kernels", "results/recorded"):
            if (project_root() / name).exists():
                ignore = shutil.ignore_patterns("__pycache__")
                shutil.copytree(project_root() / name, root / name, ignore=ignore)
        for name in ("Snakefile", "config.yaml", ".gitignore"):
            shutil.copy(project_root() / name, root)

    def configure(self, *experiments, **keys):
        (self.root / "config.yaml").write_text(json.dumps(keys | {"experiments": experiments}))

    def append(self, name, text):
        with (self.root / name).open("a") as file:
            file.write(text)

    def add_variants(self, like, sources):
        """Enters each source as a variant of gemm_fp8 that is launched as `like` is."""
        for name, text in sources.items():
            (self.root / "kernels" / "gemm_fp8" / f"{name}.cu").write_text(text)
        self.append(
            "kernels/gemm_fp8/operation.py",
            f"""
from dataclasses import replace
like = next(v for v in OPERATION.variants if v.name == {like!r})
added = [replace(like, name=name, source=f"gemm_fp8/{{name}}.cu") for name in {list(sources)}]
OPERATION = replace(OPERATION, variants=(*OPERATION.variants, *added))
""",
        )

    def snakemake(self, *arguments, succeeds=True):
        cores = str(min(8, os.cpu_count()))
        done = subprocess.run(
            [sys.executable, "-m", "snakemake", "--cores", cores, *arguments],
            cwd=self.root,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=500,
        )
        assert (done.returncode == 0) == succeeds, done.stdout[-6000:]
        return done.stdout

    def pending(self, *arguments):
        """What a run would compile, check or time, as its progress messages."""
        said = self.snakemake("--dry-run", *arguments)
        return sorted(re.findall(r"Job \d+: ((?:Compiling|Checking|Timing|Measuring) .*)", said))

    def results(self):
        (folder,) = (path for path in (self.root / "results").iterdir() if path.name != "recorded")
        return folder

    def table(self, name):
        return pd.read_parquet(self.results() / f"{name}.parquet")
