"""A copy of the project, used as a user would: through `snakemake`."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd

from ridgepoint.files import project_root
from support.lab import experiment


class Project:
    def __init__(self, root):
        self.root, self.paths, self.variables = root, [root / "workflow"], {}
        for name in ("workflow", "kernels", "results/recorded"):
            if (project_root() / name).exists():
                ignore = shutil.ignore_patterns("__pycache__", "*.egg-info")
                shutil.copytree(project_root() / name, root / name, ignore=ignore)
        for name in ("Snakefile", "config.yaml", ".gitignore"):
            shutil.copy(project_root() / name, root)

    def configure(self, *experiments, **keys):
        (self.root / "config.yaml").write_text(json.dumps(keys | {"experiments": experiments}))

    def append(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        with (self.root / name).open("a") as file:
            file.write(text)

    def borrow_builds(self, lab, device="cpu"):
        """The floors and tools, which would else be compiled for each project."""
        lab.cpu(0)
        (check,) = lab.plan(experiment(variants=["naive"])).experiments[0].checks
        for name in (*map(lab.compiled, check.builds), lab.setting.executor):
            for file in lab.store.build(name).parent.glob(f"{name}.*"):
                (self.root / "results" / device / "builds").mkdir(parents=True, exist_ok=True)
                shutil.copy(file, self.root / "results" / device / "builds")

    def command(self, *arguments):
        return [
            sys.executable,
            "-m",
            "snakemake",
            "--cores",
            str(min(8, os.cpu_count())),
            *arguments,
        ]

    def snakemake(self, *arguments, succeeds=True):
        return self.run(self.command(*arguments), succeeds)

    def ridgepoint(self, *arguments, succeeds=True):
        return self.run(["ridgepoint", *arguments], succeeds)

    def run(self, command, succeeds=True):
        """As in the activated environment, but on this copy of the package."""
        folders = (self.variables.get("PATH"), str(Path(sys.executable).parent), os.environ["PATH"])
        path = os.pathsep.join(filter(None, folders))
        paths = filter(None, (*map(str, self.paths), os.environ.get("PYTHONPATH")))
        done = subprocess.run(
            command,
            env=os.environ | self.variables | {"PATH": path, "PYTHONPATH": os.pathsep.join(paths)},
            stdin=subprocess.DEVNULL,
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
        (folder,) = (path for path in self.root.glob("results/*/") if path.name != "recorded")
        return folder

    def table(self, name, device=None):
        folder = self.root / "results" / device if device else self.results()
        return pd.read_parquet(folder / f"{name}.parquet")
