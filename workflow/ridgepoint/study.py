"""What the Snakefile needs: the planned run, the paths of its results, and how to start a job."""

import os
import shlex
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ridgepoint.build import toolchain
from ridgepoint.device.probe import Found, find_device
from ridgepoint.files import PACKAGE, project_root
from ridgepoint.plan.config import ConfigMistake, Layer, explain, read_layer, validate
from ridgepoint.plan.jobs import Check, Run
from ridgepoint.plan.planner import plan_run
from ridgepoint.plan.store import Store


@dataclass(frozen=True)
class Study:
    run: Run
    store: Store
    found: Found

    def command(self, verb: str) -> str:
        path = os.pathsep.join(filter(None, (str(PACKAGE.parent), os.environ.get("PYTHONPATH"))))
        words = (sys.executable, "-m", "ridgepoint.job", verb, str(self.store.root))
        return f"PYTHONPATH={shlex.quote(path)} {shlex.join(words)}"

    @property
    def worker_options(self) -> str:
        """None of these is part of a key, so changing one measures nothing again."""
        return f"{self.run.config['timeout_s']} {self.found.index} --uuid={self.found.uuid}"

    def stamp(self, stage: str) -> Path:
        return self.store.stamp(stage, self.run.key)

    def binaries(self, builds: Iterable[str]) -> list[Path]:
        executor = self.run.setting.executor
        return [
            *map(self.store.build, builds),
            *[self.store.build(executor, "so")] * bool(executor),
        ]

    def measured(self, stage: str, keys: Iterable[str]) -> list[Path]:
        return [self.store.measured(stage, key) for key in keys]

    def title(self, check: Check) -> str:
        return f"{check.operation} at {'its edge shapes' if check.edge else check.cases[0]}"


def _layers(files: Iterable[Path], overrides: Mapping[str, Any]) -> list[Layer]:
    default = (
        Path("config.yaml") if Path("config.yaml").exists() else project_root() / "config.yaml"
    )
    return [*map(read_layer, (default, *map(Path, files))), Layer("--config", overrides)]


def open_study(config_files: Iterable[Path], overrides: Mapping[str, Any]) -> Study:
    """Reads the config itself: Snakemake's reader is YAML 1.1, and keeps no line numbers."""
    layers = _layers(config_files, overrides)
    try:
        config = validate(layers)
        found = find_device(config.device)
        versions = {"nvcc": toolchain.nvcc()[1], "g++": toolchain.host_compiler_version()}
        if found.cublas:
            versions["cublas"] = found.cublas
        run = plan_run(config, found.card, versions)
    except ConfigMistake as mistake:
        raise explain(mistake, layers) from None
    store = Store(Path("results", found.card.slug))
    store.describe(run)
    return Study(run, store, found)
